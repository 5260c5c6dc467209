/* FMI 2.0 co-simulation around one exported model, which lmssn_fmi2.h names.
 * The value references count the inputs, then the outputs, then the status.
 * It needs no C library, so one binary runs on every version of a system. */
#include <float.h>
#include <stddef.h>

#include "lmssn_fmi2.h"
#include "fmi2Functions.h"

#define UNUSED(x) (void)(x)

typedef struct {
    lmssn_state_t state;
    fmi2Real values[N_INPUTS + N_OUTPUTS];
    fmi2Integer status;
    fmi2Real start; /* the time of the first sample */
    fmi2Real steps; /* taken since then */
    fmi2Boolean initialised;
} snapshot_t;

typedef struct {
    snapshot_t now;
    fmi2CallbackLogger logger;
    fmi2CallbackAllocateMemory allocate;
    fmi2CallbackFreeMemory release;
    fmi2ComponentEnvironment environment;
    char name[]; /* of the instance */
} instance_t;

/* In bytes, with the final zero. */
static size_t size_of(fmi2String text)
{
    size_t size = 1;
    for (const volatile char *letter = text; *letter != '\0'; letter++) { /* volatile, or it might become strlen */
        size++;
    }
    return size;
}

static fmi2Boolean is_guid(fmi2String text)
{
    size_t i = 0;
    while (text != NULL && i < sizeof GUID && text[i] == GUID[i]) {
        i++;
    }
    return i == sizeof GUID;
}

static fmi2Status refuse(fmi2Component c, fmi2String reason)
{
    const instance_t *self = c;
    if (self->logger != NULL) {
        self->logger(self->environment, self->name, fmi2Error, "logStatusError", reason);
    }
    return fmi2Error;
}

#ifdef RAW_MAX
/* Rounds half to even and saturates. A value that is not finite becomes the mark of an invalid input. */
static lmssn_value_t encoded(fmi2Real value, int i)
{
    const fmi2Real raw = (value - offset[i]) / lsb[i];
    if (!(value >= -DBL_MAX && value <= DBL_MAX)) {
        return -RAW_MAX - 1;
    }
    if (raw <= -RAW_MAX || raw >= RAW_MAX) {
        return raw < 0 ? -RAW_MAX : RAW_MAX;
    }
    const volatile fmi2Real shifted = raw + 1.5 / DBL_EPSILON; /* where doubles are whole numbers */
    return (lmssn_value_t)(shifted - 1.5 / DBL_EPSILON);
}

static fmi2Real decoded(lmssn_value_t raw, int i)
{
    const volatile fmi2Real scaled = raw * lsb[i]; /* rounded on its own, and not fused */
    return scaled + offset[i];
}
#else
#define encoded(value, i) ((lmssn_value_t)(value))
#define decoded(raw, i) ((fmi2Real)(raw))
#endif

static void step(snapshot_t *now, lmssn_state_t *state)
{
    lmssn_value_t u[N_INPUTS];
    lmssn_value_t y[N_OUTPUTS];
    for (int i = 0; i < N_INPUTS; i++) {
        u[i] = encoded(now->values[i], i);
    }
    now->status = (fmi2Integer)LMSSN_STEP(state, u, y);
    for (int i = 0; i < N_OUTPUTS; i++) {
        now->values[N_INPUTS + i] = decoded(y[i], N_INPUTS + i);
    }
}

/* During initialisation, the outputs are what the first step would give. After it, only a step changes them. */
static const snapshot_t *with_outputs(fmi2Component c)
{
    snapshot_t *now = c;
    if (!now->initialised) {
        lmssn_state_t copy = now->state;
        step(now, &copy);
    }
    return now;
}

FMI2_Export
const char *fmi2GetTypesPlatform(void) { return "default"; }

FMI2_Export
const char *fmi2GetVersion(void) { return "2.0"; }

FMI2_Export
fmi2Status fmi2Reset(fmi2Component c)
{
    snapshot_t *now = c;
    *now = (snapshot_t){.status = 0};
    for (int i = 0; i < N_INPUTS; i++) {
        now->values[i] = start_values[i];
    }
    LMSSN_INIT(&now->state);
    return fmi2OK;
}

FMI2_Export
fmi2Component fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                              const fmi2CallbackFunctions *functions, fmi2Boolean visible, fmi2Boolean logging)
{
    UNUSED(resources), UNUSED(visible), UNUSED(logging);
    if (name == NULL || functions == NULL || functions->allocateMemory == NULL || functions->freeMemory == NULL) {
        return NULL;
    }
    const size_t name_size = size_of(name);
    instance_t *self = functions->allocateMemory(1, sizeof *self + name_size);
    if (self == NULL) {
        return NULL;
    }
    for (size_t i = 0; i < name_size; i++) {
        self->name[i] = name[i];
    }
    self->logger = functions->logger;
    self->allocate = functions->allocateMemory;
    self->release = functions->freeMemory;
    self->environment = functions->componentEnvironment;
    if (type != fmi2CoSimulation || !is_guid(guid)) {
        refuse(self, "This FMU is for co-simulation, with the GUID of its model description.");
        self->release(self);
        return NULL;
    }
    fmi2Reset(self);
    return self;
}

FMI2_Export
void fmi2FreeInstance(fmi2Component c)
{
    if (c != NULL) {
        ((instance_t *)c)->release(c);
    }
}

FMI2_Export
fmi2Status fmi2ExitInitializationMode(fmi2Component c)
{
    (void)with_outputs(c);
    ((snapshot_t *)c)->initialised = 1;
    return fmi2OK;
}

FMI2_Export
fmi2Status fmi2SetupExperiment(fmi2Component c, fmi2Boolean has_tolerance, fmi2Real tolerance, fmi2Real start,
                               fmi2Boolean has_stop, fmi2Real stop)
{
    UNUSED(has_tolerance), UNUSED(tolerance), UNUSED(has_stop), UNUSED(stop);
    ((snapshot_t *)c)->start = start;
    return fmi2OK;
}

/* Takes a step for each sample instant from `time` up to, and without, `time + size`. */
FMI2_Export
fmi2Status fmi2DoStep(fmi2Component c, fmi2Real time, fmi2Real size, fmi2Boolean no_going_back)
{
    snapshot_t *now = c;
    UNUSED(no_going_back);
    if (!(size > 0 && time + size <= DBL_MAX)) {
        return refuse(c, "The step size must be positive, and the time finite.");
    }
#ifdef SAMPLE_TIME
    const fmi2Real due = (time + size - now->start) / SAMPLE_TIME - 1e-4; /* the master's clock is rounded */
#else
    const fmi2Real due = now->steps + 1;
#endif
    now->initialised = 1;
    for (; now->steps < due; now->steps++) {
        step(now, &now->state);
    }
    return fmi2OK;
}

FMI2_Export
fmi2Status fmi2SetReal(fmi2Component c, const fmi2ValueReference references[], size_t count, const fmi2Real values[])
{
    for (size_t i = 0; i < count; i++) {
        if (references[i] >= N_INPUTS) {
            return refuse(c, "Only an input can be set.");
        }
        ((snapshot_t *)c)->values[references[i]] = values[i];
    }
    return fmi2OK;
}

FMI2_Export
fmi2Status fmi2GetReal(fmi2Component c, const fmi2ValueReference references[], size_t count, fmi2Real values[])
{
    const snapshot_t *now = with_outputs(c);
    for (size_t i = 0; i < count; i++) {
        if (references[i] >= N_INPUTS + N_OUTPUTS) {
            return refuse(c, "There is no such real variable.");
        }
        values[i] = now->values[references[i]];
    }
    return fmi2OK;
}

FMI2_Export
fmi2Status fmi2GetInteger(fmi2Component c, const fmi2ValueReference references[], size_t count, fmi2Integer values[])
{
    for (size_t i = 0; i < count; i++) {
        if (references[i] != N_INPUTS + N_OUTPUTS) {
            return refuse(c, "There is no such integer variable.");
        }
        values[i] = with_outputs(c)->status;
    }
    return fmi2OK;
}

FMI2_Export
fmi2Status fmi2GetFMUstate(fmi2Component c, fmi2FMUstate *saved)
{
    if (*saved == NULL && (*saved = ((instance_t *)c)->allocate(1, sizeof(snapshot_t))) == NULL) {
        return refuse(c, "There is no memory for the state.");
    }
    *(snapshot_t *)*saved = *(snapshot_t *)c;
    return fmi2OK;
}

FMI2_Export
fmi2Status fmi2SetFMUstate(fmi2Component c, fmi2FMUstate saved)
{
    if (saved == NULL) {
        return refuse(c, "No state was saved there.");
    }
    *(snapshot_t *)c = *(snapshot_t *)saved;
    return fmi2OK;
}

FMI2_Export
fmi2Status fmi2FreeFMUstate(fmi2Component c, fmi2FMUstate *saved)
{
    if (saved != NULL && *saved != NULL) {
        ((instance_t *)c)->release(*saved);
        *saved = NULL;
    }
    return fmi2OK;
}

/* The standard asks for every function, also where there is nothing to do. */
#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif
#define NOTHING_TO_DO { return fmi2OK; }
#define NO_SUCH_VARIABLES(type) \
    (fmi2Component c, const fmi2ValueReference references[], size_t count, type values[]) \
    { return count == 0 ? fmi2OK : refuse(c, "There is no such variable."); }
#define UNSUPPORTED { return refuse(c, "The model description does not offer this function."); }
#define NEVER_PENDING(type) (fmi2Component c, const fmi2StatusKind kind, type *value) { return fmi2Discard; }

FMI2_Export fmi2Status fmi2SetDebugLogging(fmi2Component c, fmi2Boolean on, size_t count, const fmi2String names[]) NOTHING_TO_DO
FMI2_Export fmi2Status fmi2EnterInitializationMode(fmi2Component c) NOTHING_TO_DO
FMI2_Export fmi2Status fmi2Terminate(fmi2Component c) NOTHING_TO_DO
FMI2_Export fmi2Status fmi2GetBoolean NO_SUCH_VARIABLES(fmi2Boolean)
FMI2_Export fmi2Status fmi2GetString NO_SUCH_VARIABLES(fmi2String)
FMI2_Export fmi2Status fmi2SetInteger NO_SUCH_VARIABLES(const fmi2Integer)
FMI2_Export fmi2Status fmi2SetBoolean NO_SUCH_VARIABLES(const fmi2Boolean)
FMI2_Export fmi2Status fmi2SetString NO_SUCH_VARIABLES(const fmi2String)
FMI2_Export fmi2Status fmi2SerializedFMUstateSize(fmi2Component c, fmi2FMUstate saved, size_t *size) UNSUPPORTED
FMI2_Export fmi2Status fmi2SerializeFMUstate(fmi2Component c, fmi2FMUstate saved, fmi2Byte bytes[], size_t size) UNSUPPORTED
FMI2_Export fmi2Status fmi2DeSerializeFMUstate(fmi2Component c, const fmi2Byte bytes[], size_t size, fmi2FMUstate *to) UNSUPPORTED
FMI2_Export fmi2Status fmi2GetDirectionalDerivative(fmi2Component c, const fmi2ValueReference unknown[], size_t n_unknown,
    const fmi2ValueReference known[], size_t n_known, const fmi2Real direction[],
    fmi2Real derivative[]) UNSUPPORTED
FMI2_Export fmi2Status fmi2SetRealInputDerivatives(fmi2Component c, const fmi2ValueReference references[], size_t count,
    const fmi2Integer orders[], const fmi2Real values[]) UNSUPPORTED
FMI2_Export fmi2Status fmi2GetRealOutputDerivatives(fmi2Component c, const fmi2ValueReference references[], size_t count,
    const fmi2Integer orders[], fmi2Real values[]) UNSUPPORTED
FMI2_Export fmi2Status fmi2CancelStep(fmi2Component c) UNSUPPORTED
FMI2_Export fmi2Status fmi2GetStatus NEVER_PENDING(fmi2Status)
FMI2_Export fmi2Status fmi2GetRealStatus NEVER_PENDING(fmi2Real)
FMI2_Export fmi2Status fmi2GetIntegerStatus NEVER_PENDING(fmi2Integer)
FMI2_Export fmi2Status fmi2GetBooleanStatus NEVER_PENDING(fmi2Boolean)
FMI2_Export fmi2Status fmi2GetStringStatus NEVER_PENDING(fmi2String)
