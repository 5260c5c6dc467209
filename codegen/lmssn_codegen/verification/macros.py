"""What every macro of an export's header has to be."""

from lmssn_codegen.export.header import signals_of, state_lsb_macros
from lmssn_codegen.export.manifest import FIRST_VERSION, Manifest
from lmssn_codegen.ir.program import Program, Status


def expected_macros(manifest: Manifest, program: Program) -> dict[str, float]:
    """Those that have a value."""
    prefix = manifest.name.upper()
    sizes: dict[str, float] = {"N_INPUTS": len(program.inputs), "N_OUTPUTS": len(program.outputs)}
    if program.dt:
        sizes["SAMPLE_TIME_US"] = float(f"{program.dt * 1e6:.12g}")
    macros = {f"{prefix}_{name}": value for name, value in sizes.items()}
    inputs, outputs = signals_of(manifest.name, program)
    for signal in inputs + outputs:
        macros[signal.macro] = signal.position
        if program.is_integer:
            macros[signal.lsb_macro] = signal.port.lsb
            macros[signal.offset_macro] = signal.port.offset
    macros |= {f"{prefix}_STATUS_{bit.name}": bit.value for bit in Status}
    states = [state for state in program.states if manifest.version != FIRST_VERSION or state.width == "word"]
    macros |= state_lsb_macros(manifest.name, program, states)
    macros[f"{prefix}_SETTLING_STEPS"] = program.settling_steps
    if manifest.history:
        macros[f"{prefix}_HISTORY"] = manifest.history
    if manifest.version == FIRST_VERSION:
        macros |= {f"{manifest.name}_{name}": value for name, value in sizes.items()}
        del macros[f"{prefix}_STATUS_NOT_ENABLED"]
    return macros
