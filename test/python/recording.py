# Shows the tests which kernels a compiled function ran.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import pytest
from fuser._private.torch_backend.fusion import Fusion
from support import as_list


class Compiled:
    """Notes the schedulers and the PTX of the fusions that its last call ran."""

    def __init__(self, device, function, **options):
        self._device = device
        self._function, self.reports = device.compile(function, **options)
        self._calls = []

    def __call__(self, *inputs):
        def record(fusion):
            def call(*arguments):
                # A seed that follows the arguments is no input of the definition.
                inputs = arguments[: len(fusion.arguments)]
                self._calls.append((fusion.definition, inputs))
                return fusion.program(arguments)

            return call

        self._calls.clear()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Fusion, "function", property(record))
            results = self._function(*map(self._device.put, inputs))
        return [x.cpu() for x in as_list(results)]

    @property
    def schedulers(self):
        plans = [fd.explain(inputs) for fd, inputs in self._calls]
        return [segment["scheduler"] for plan in plans for segment in plan.segments]

    def ptx(self, chip="sm_90"):
        return "".join(fd.ptx(inputs, chip) for fd, inputs in self._calls)

    @property
    def launches(self):
        return sum(len(fd.explain(inputs).kernels) for fd, inputs in self._calls)

    @property
    def workspace_bytes(self):
        return sum(fd.explain(inputs).workspace_bytes for fd, inputs in self._calls)
