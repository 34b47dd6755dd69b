# Command-line options of the Python tests.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception


def pytest_addoption(parser):
    parser.addoption("--graphs", type=int, default=60, help="random graphs to try")
    parser.addoption("--graph-seed", type=int, default=0, help="seed of the first")
