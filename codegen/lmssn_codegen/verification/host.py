"""Build an export as a shared library and run it through cffi."""

import os

import numpy as np
from cffi import FFI

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.c_syntax import Syntax
from lmssn_codegen.errors import CheckError
from lmssn_codegen.rendering import render
from lmssn_codegen.verification.machine import Run, Sources
from lmssn_codegen.verification.toolchain import Compiler, UnavailableError


class Host:
    def __init__(self, sources: Sources, compiler: Compiler) -> None:
        self.sources, syntax = sources, Syntax(sources.autosar)
        types = {"t": syntax.type(sources.program.dtype), "status": syntax.type("uint32")}
        (sources.scratch / "harness.c").write_text(render("harness.c", **vars(sources), **types))
        library = sources.scratch / ("model.dll" if os.name == "nt" else "model.so")
        files = sources.file(".c"), sources.file("_selftest.c"), "harness.c"
        compiler.build(["-shared", "-fPIC", *sources.includes, *files, "-o", library], sources.scratch)
        self._ffi = FFI()
        for function in ("record", "initialise"):
            self._ffi.cdef(f"void lmssn_{function}(long, void *, void *, void *, void *);")
        self._ffi.cdef("long lmssn_state_size(void); long lmssn_known_answers(void);")
        try:
            self._library = self._ffi.dlopen(str(library))
        except OSError as error:
            raise UnavailableError(f"cannot load what {compiler.label} built: {error}") from error
        if self._library.lmssn_state_size() != sources.state_struct().itemsize:
            raise CheckError(f"{sources.name}_state_t does not have the size of the exported state")

    def run(self, inputs: Array, *, initialising: bool = False) -> Run:
        """Call the step on each row, or else the initialiser."""
        function = self._library.lmssn_initialise if initialising else self._library.lmssn_record
        program, steps = self.sources.program, len(inputs)
        results = (
            np.zeros((steps, 0 if initialising else len(program.outputs)), program.dtype),
            np.zeros(steps + 1, self.sources.state_struct()),
            np.zeros(steps, np.uint32),
        )
        function(steps, *map(self._ffi.from_buffer, (np.ascontiguousarray(inputs), *results)))
        return self.sources.run(*results)

    def selftest(self) -> int:
        return self._library.lmssn_known_answers()

    def close(self) -> None:
        self._ffi.dlclose(self._library)
