"""Build an export as a shared library and run it through cffi."""

from pathlib import Path

from cffi import FFI

from lmssn_codegen.arrays import Array
from lmssn_codegen.toolchain import LIBRARY_SUFFIX, SHARED, Compiler, UnavailableError
from lmssn_codegen.verification.machine import Machine, Sources


class Host(Machine):
    def __init__(self, sources: Sources, compiler: Compiler) -> None:
        super().__init__(sources, "=")
        self._compiler = compiler
        self._file = sources.scratch / f"model{LIBRARY_SUFFIX}"
        compiler.build([*SHARED, *sources.includes, *sources.with_harness(), "-o", self._file], sources.scratch)
        self._ffi = FFI()
        entries = "".join(f"uint32_t lmssn_{entry}(void *, void *, void *);" for entry in sources.entries)
        self._ffi.cdef(entries + "void lmssn_record(void *, long, void *, long, void *, long, void *, void *);")
        self._load(self._file)

    def _load(self, file: Path) -> None:
        try:
            self._library = self._ffi.dlopen(str(file))
        except OSError as error:
            raise UnavailableError(f"cannot load what {self._compiler.label} built: {error}") from error

    def _record(self, entry: str, inputs: Array, outputs: Array, states: Array, status: Array) -> None:
        function = self._ffi.cast("void *", getattr(self._library, f"lmssn_{entry}"))
        u, y, *results = map(self._ffi.from_buffer, (inputs, outputs, states, status))
        self._library.lmssn_record(function, len(inputs), u, inputs[0].nbytes, y, outputs[0].nbytes, *results)

    def result_of(self, entry: str) -> int:
        return getattr(self._library, f"lmssn_{entry}")(self._ffi.NULL, self._ffi.NULL, self._ffi.NULL)

    def flash(self, exported: bytes, tuned: bytes) -> bool:
        binary = self._file.read_bytes()
        if binary.count(exported) != 1:
            return False
        if tuned != exported:
            flashed = self._file.with_stem("flashed")
            flashed.write_bytes(binary.replace(exported, tuned))
            self.close()
            self._load(flashed)
        return True

    def close(self) -> None:
        self._ffi.dlclose(self._library)
