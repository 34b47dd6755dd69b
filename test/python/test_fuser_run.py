# fuser-run on files as other programs save them.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import io
import random
import subprocess
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

BIN = Path(__file__).parents[2] / "build" / "bin"
pytestmark = pytest.mark.skipif(
    not (BIN / "fuser-run").exists(), reason="fuser-run is not built"
)

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 7


def identity(*types):
    """Returns its arguments, which are called a, b, and so on."""
    names = "abcd"[: len(types)]
    arguments = ", ".join(
        f'%{n}: {t} {{fuser.name = "{n}"}}' for n, t in zip(names, types, strict=True)
    )
    listed = ", ".join(types)
    return f"""// é, 漢字
func.func @f({arguments}) -> ({listed}) {{
  return {", ".join("%" + n for n in names)} : {listed}
}}
"""


CUBE = identity("tensor<?x?x?xf32>")


class Runner:
    def __init__(self, folder):
        self.folder = folder / "with spaces é"
        self.folder.mkdir()

    def start(self, source, *inputs, output="out.npz", stdin=None):
        """An input is a spec, or the bytes of a file, or those and a member."""
        source = source.encode() if isinstance(source, str) else source
        (self.folder / "f.mlir").write_bytes(source)
        command = [BIN / "fuser-run", "f.mlir", "--device=sim", "--output", output]
        for number, spec in enumerate(inputs):
            if not isinstance(spec, str):
                content, member = spec if isinstance(spec, tuple) else (spec, "")
                (self.folder / f"in {number}").write_bytes(content)
                spec = f"in {number}{member}"
            command += ["--input", spec]
        return subprocess.run(
            command, cwd=self.folder, input=stdin, capture_output=True, check=False
        )

    def __call__(self, source, *inputs, **options):
        process = self.start(source, *inputs, **options)
        assert process.returncode == 0, process.stderr
        with np.load(self.folder / "out.npz") as results:
            return list(results.values())

    def error(self, source, *inputs, **options):
        process = self.start(source, *inputs, **options)
        assert process.returncode == 1
        return process.stderr.decode()


@pytest.fixture
def run(tmp_path):
    return Runner(tmp_path)


def saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def npy(array, version=None):
    return saved(np.lib.format.write_array, np.asanyarray(array), version=version)


def zipped(method, **members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.comment = b"a comment"
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


FILES = {
    "version 1": npy(X, (1, 0)),
    "version 2": npy(X, (2, 0)),
    "version 3": npy(X, (3, 0)),
    "Fortran order": npy(np.asfortranarray(X)),
    "big-endian": npy(np.asfortranarray(X).astype(">f4")),
    "Python 2": npy(X).replace(b"(2, 3, 4), }   ", b"(2L, 3L, 4L), }"),
    "npz": saved(np.savez, X),
    "compressed": saved(np.savez_compressed, weights=X),
    "a name in UTF-8": zipped(zipfile.ZIP_STORED, **{"größe.npy": npy(X)}),
    "zipped on macOS": zipped(
        zipfile.ZIP_DEFLATED, **{"x.npy": npy(X), "__MACOSX/._x.npy": b"\0"}
    ),
    "safetensors": safetensors.numpy.save({"x": X}, metadata={"format": "np"}),
}


@pytest.mark.parametrize("name", FILES)
def test_array_files(run, name):
    np.testing.assert_array_equal(run(CUBE, FILES[name])[0], X, strict=True)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252", "replace"),
        "--mlir-print-op-generic",
        "--emit-bytecode",
    ],
    ids=["crlf", "cr", "bom", "utf-16", "cp1252", "generic", "bytecode"],
)
def test_source_files(run, encode):
    if callable(encode):
        source = encode(CUBE)
    else:
        command = [BIN / "fuser-opt", encode]
        source = subprocess.check_output(command, input=CUBE.encode())
    np.testing.assert_array_equal(run(source, npy(X))[0], X)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_fuser_opt_is_as_careful_with_files(tmp_path, encoding):
    file = tmp_path / "in place.mlir"
    file.write_text(CUBE, encoding)
    subprocess.run([BIN / "fuser-opt", file, "-o", file], check=True)
    printed = file.read_text()
    assert "func.func @f" in printed
    failed = subprocess.run([BIN / "fuser-opt", "-o", file], input=b"?", check=False)
    assert failed.returncode == 1
    assert file.read_text() == printed
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("tool", ["fuser-opt", "fuser-run"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "return %x#2147483648 : f32",
            "2:10: error: no op has a result number 2147483648",
        ),
        ('"a.b"() {c = ' + "[" * 10**5, "2:1012: error: brackets are nested more than"),
        (
            '"a.b"() : ' + "tuple<" * 10**5,
            "2:6010: error: brackets are nested more than",
        ),
        ('"a.b"() {c = array<index: 1>}', "2:19: error: a dense array cannot hold"),
        (
            "vector.from_elements %x : vector<65536x65536xf32>",
            "2:33: error: a vector may have at most 1048576 elements",
        ),
    ],
    ids=["result", "attribute", "type", "array", "vector"],
)
def test_text_that_the_parser_would_not_survive(tmp_path, tool, line, message):
    file = tmp_path / "f.mlir"
    file.write_text(f"func.func @f(%x: f32) -> f32 {{\n{line}\n}}")
    result = subprocess.run(
        [BIN / tool, file], capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    assert f"f.mlir:{message}" in result.stderr


def test_brackets_in_comments_and_strings_are_text(run):
    text = "(" * 2000 + "#2147483648"
    source = f'// {text}\nmodule attributes {{a.b = "\\"{text}"}} {{ {CUBE} }}'
    np.testing.assert_array_equal(run(source, npy(X))[0], X)


def test_standard_input(run):
    np.testing.assert_array_equal(run(CUBE, "-", stdin=npy(X))[0], X)


def test_ranks_and_types(run):
    arrays = [np.float16(1.5), np.zeros((0, 3)), np.array([True, False])]
    arrays += [np.array([-(2**63), 5], ">i8")]
    source = identity("tensor<f16>", "tensor<?x3xf64>", "tensor<2xi1>", "tensor<?xi64>")
    for got, array in zip(run(source, *map(npy, arrays)), arrays, strict=True):
        native = np.asarray(array, array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(got, native, strict=True)


def test_scalars(run):
    source = identity("i32", "f64", "tensor<f32>", "i1")
    assert run(source, npy(np.int64(-3)), "1e-5", "2", "true") == [-3, 1e-5, 2, True]


def test_bfloat16(run):
    source, x = identity("tensor<?x?x?xbf16>"), X.astype(ml_dtypes.bfloat16)
    for content in (npy(x), safetensors.numpy.save({"x": x})):
        (y,) = run(source, content)
        np.testing.assert_array_equal(y, x.astype(np.float32), strict=True)
    run.start(source, npy(x), output="y.safetensors")
    torch_files = pytest.importorskip("safetensors.torch")
    y = torch_files.load_file(run.folder / "y.safetensors")["arr_0"]
    assert str(y.dtype) == "torch.bfloat16"
    np.testing.assert_array_equal(y.float(), x.astype(np.float32))


def test_one_float8_is_not_taken_for_the_other(run):
    types = {"f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2}
    for declared in types:
        source = identity(f"tensor<?x{declared}>")
        for name, dtype in types.items():
            content = npy(np.array([0.5, -3], dtype))
            if name == declared:
                assert run(source, content)[0].tolist() == [0.5, -3]
            else:
                assert "but the fusion declares float8" in run.error(source, content)


def test_archives_go_by_name(run):
    source = identity("tensor<f64>", "tensor<f64>")
    assert run(source, saved(np.savez, b=2.0, unused="text", a=1.0)) == [1, 2]
    assert run(source, saved(np.savez, 1.0, 2.0)) == [1, 2]
    unnamed = saved(np.savez, p=1.0, q=2.0)
    assert run(source, (unnamed, ":q"), (unnamed, ":p")) == [2, 1]
    assert "several arrays ('p', 'q'); choose one" in run.error(source, unnamed)
    assert "no array 'r', only 'p', 'q'" in run.error(source, (unnamed, ":r"))


def test_shapes_are_filled_from_the_seed(run):
    source = identity("tensor<?x?xf32>", "tensor<?x?xf32>")
    first, second = run(source, "100x100xf32", "100x100xf32")
    assert abs(first.mean()) < 0.05
    assert abs(first.std() - 1) < 0.05
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(run(source, "100x100xf32", "0x4xf32")[0], first)


def laid_out(size, *entries):
    """A safetensors file whose arrays are given as (name, offset), of 8 bytes each."""
    fields = ",".join(
        f'"{name}":{{"dtype":"F32","shape":[1,1,2],"data_offsets":[{at},{at + 8}]}}'
        for name, at in entries
    )
    return (
        (len(fields) + 2).to_bytes(8, "little") + f"{{{fields}}}".encode() + bytes(size)
    )


BAD_FILES = {
    "arrays 'a' and 'b' overlap": laid_out(12, ("b", 4), ("a", 0)),
    "arrays 'a' and 'c' overlap": laid_out(8, ("a", 0), ("c", 0)),
    "two entries for 'a'": laid_out(16, ("a", 0), ("a", 8)),
    "two entries for 'b'": laid_out(8, ("b", 0), (r"\u0062", 0)),
    "bytes 0 to 4 of its data belong to no array": laid_out(12, ("a", 4)),
    "bytes 8 to 9 of its data belong to no array": laid_out(9, ("a", 0)),
    "is empty": b"",
    "not in the .npy, .npz or .safetensors format": b"1.0, 2.0\n",
    "take 96 bytes, but it has 95": npy(X)[:-1],
    "several arrays, one after another": npy(X) * 2,
    "ends inside the .npy header": npy(X)[:30],
    "version 9": npy(X).replace(b"NUMPY\1", b"NUMPY\x09"),
    "structured array": npy(np.zeros(2, "f4,i4")),
    "pickled": npy(np.array([None])),
    "'<c8' is not a boolean": npy(X.astype(np.complex64)),
    "raw bytes": npy(X.astype(ml_dtypes.bfloat16)),
    "ZIP archive is damaged": FILES["npz"].replace(X.tobytes(), (-X).tobytes()),
    "compression method lzma": zipped(zipfile.ZIP_LZMA, **{"x.npy": npy(X)}),
    "damaged or cut short": FILES["npz"][:-30],
    "torch.save": zipped(zipfile.ZIP_STORED, **{"archive/data.pkl": b""}),
    "ends before the tensor does": FILES["safetensors"][:-1],
    "nests too deeply": (10**5).to_bytes(8, "little") + b'{"":' * 25000,
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_files(run, message):
    error = run.error(CUBE, BAD_FILES[message])
    assert "--input in 0: " in error
    assert message in error


@pytest.mark.parametrize("name", ["version 1", "npz", "compressed", "safetensors"])
def test_mutated_files_never_crash(run, name):
    generator = random.Random(0)
    for _ in range(12):
        content = bytearray(FILES[name])
        for _ in range(3):
            content[generator.randrange(len(content))] = generator.choice(b"\0\xff9(")
        assert run.start(CUBE, bytes(content)).returncode in (0, 1)


def test_the_output_is_replaced_only_on_success(run):
    run(CUBE, npy(X))
    before = {path: path.read_bytes() for path in run.folder.glob("*out*")}
    assert "rank 2" in run.error(CUBE, npy(X[0]))
    assert {path: path.read_bytes() for path in run.folder.glob("*out*")} == before
    assert not list(run.folder.glob(".*"))


def test_one_result_as_npy(run):
    run.start(CUBE, npy(X), output="y.npy")
    np.testing.assert_array_equal(np.load(run.folder / "y.npy"), X, strict=True)
    two = identity("f32", "f32")
    assert "has 2 results" in run.error(two, "1", "2", output="y.npy")
