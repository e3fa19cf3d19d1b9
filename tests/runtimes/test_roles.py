"""Each label's roles. The names are those of real traces."""

import pytest

from longpole.model.events import Kind, Label
from longpole.ranks import is_launcher
from longpole.runtimes import roles
from longpole.runtimes.meanings import Role

EXAMPLES = {
    Role.WAIT: Label(Kind.CALL, "wait", "omp barrier wait"),
    Role.UNPROBED_WAIT: Label(
        Kind.CALL, "python_function", "<built-in method get of _queue.SimpleQueue object at 0x7f>"
    ),
    Role.MAY_WAIT: Label(Kind.CALL, "fee", "posix.read"),
    Role.HIDES_DEVICE_WAITS: Label(Kind.CALL, "xla_python", "train"),
    Role.SHOWS_ITS_WAITS: Label(Kind.CALL, "fee", "fib (/src/fib.py:3)"),
    Role.WAKES: Label(Kind.CALL, "fee", "_thread.lock.release"),
    Role.PAUSE: Label(Kind.CALL, "paused", "recording paused"),
    Role.PROFILERS_WORK: Label(Kind.CALL, "paused", "starting or stopping a profiler"),
    Role.PROFILED_WINDOW: Label(Kind.MARKER, "user_annotation", "torch.profiler"),
    Role.MODULE: Label(Kind.CALL, "python_function", "nn.Module: Linear_0"),
    Role.LOCK_WAIT: Label(Kind.CALL, "wait", "rwlock wait"),
    Role.INTERPRETER_WAIT: Label(Kind.CALL, "wait", "GIL wait"),
    Role.POLL_WAIT: Label(Kind.CALL, "wait", "poll wait"),
    Role.SLEEP: Label(Kind.CALL, "python_c", "posix.sched_yield"),
    Role.CLOCK: Label(Kind.CALL, "python_c", "time.perf_counter"),
    Role.SAMPLE: Label(Kind.CALL, "timer_sampling", "deflate"),
    Role.USER_CODE: Label(Kind.CALL, "native", "solve"),
    Role.INTERPRETED: Label(Kind.CALL, "python", "train"),
    Role.BUILT_IN: Label(Kind.CALL, "python_c", "builtins.sum"),
    Role.LOW_LEVEL: Label(Kind.CALL, "HSA_CORE_API", "hsa_signal_create"),
    Role.NEVER_RETURNS: Label(Kind.CALL, "python_c", "posix._exit"),
    Role.IMPORT: Label(Kind.CALL, "import", "import torch"),
    Role.COMPILATION: Label(Kind.CALL, "compilation", "torch.compile compilation"),
    Role.HOUSEKEEPING: Label(Kind.CALL, "interpreter", "garbage collection"),
    Role.SHUTDOWN: Label(Kind.CALL, "interpreter", "interpreter shutdown"),
    Role.LOADER: Label(Kind.CALL, "python_c", "marshal.loads"),
    Role.EVENT_LOOP: Label(Kind.CALL, "python", "run", "/lib/trio/_core/_run.py", 2),
    Role.TASK_LOOK: Label(Kind.CALL, "python_c", "Task.done"),
    Role.LIBRARY_CODE: Label(Kind.CALL, "python", "dumps", "/usr/lib/python3.11/json/__init__.py"),
    Role.PARALLEL_REGION: Label(Kind.CALL, "openmp", "omp parallel in main"),
    Role.STEP: Label(Kind.MARKER, "user_annotation", "train_step 12"),
    Role.PROFILER_STEP: Label(Kind.MARKER, "user_annotation", "ProfilerStep#3"),
    Role.OPERATOR: Label(Kind.CALL, "Operator", "aten::conv2d"),
    Role.TENSOR_OPERATOR: Label(Kind.CALL, "cpu_op", "aten::mm"),
    Role.ALLOCATING_OPERATOR: Label(Kind.CALL, "cpu_op", "aten::empty"),
    Role.BACKWARD: Label(Kind.CALL, "cpu_op", "autograd::engine::evaluate_function: MmBackward0"),
    Role.BACKWARD_FUNCTION: Label(Kind.CALL, "Operator", "CudnnConvolutionBackward"),
    Role.COLLECTIVE_REQUEST: Label(Kind.CALL, "cpu_op", "c10d::allreduce_"),
    Role.COLLECTIVE_ON_WORKER: Label(Kind.MARKER, "user_annotation", "gloo:all_reduce"),
    Role.SELF_EXPLAINING: Label(Kind.CALL, "HIP_RUNTIME_API", "hipMalloc"),
    Role.NEVER_BLOCKING_COPY: Label(Kind.COPY, "gpu_memcpy", "Memcpy DtoD (Device -> Device)"),
    Role.PAGEABLE_COPY: Label(Kind.COPY, "gpu_memcpy", "Memcpy HtoD (Pageable -> Device)"),
    Role.TAKES_NO_STREAM: Label(Kind.CALL, "cuda_runtime", "cudaMemcpy"),
    Role.PER_THREAD_DEFAULT: Label(Kind.CALL, "cuda_runtime", "cudaLaunchKernel_ptsz"),
    Role.NUMBERS_NULL_STREAM: Label(Kind.CALL, "cuda_driver", "cuLaunchKernel"),
    Role.TAKES_NO_FLAGS: Label(Kind.CALL, "HIP_RUNTIME_API", "hipStreamCreate"),
    Role.NAMES_COMMANDS: Label(Kind.CALL, "opencl", "clFinish"),
    Role.COMMUNICATION_KERNEL: Label(Kind.KERNEL, "kernel", "ncclDevKernel_Generic"),
    Role.MESSAGE_CALL: Label(Kind.CALL, "mpi", "MPI_Send"),
    Role.MESSAGE_LIBRARY: Label(Kind.CALL, "MPI", "PMPI_Bcast"),
    Role.JOB_START: Label(Kind.CALL, "mpi", "MPI_Init_thread"),
    Role.JOB_SET_UP: Label(Kind.CALL, "mpi", "MPI_Comm_split"),
}


@pytest.mark.parametrize("role", Role)
def test_every_role_is_given_to_some_labels_and_not_to_all(role):
    assert roles.has(EXAMPLES[role], role)
    assert not roles.has(Label(Kind.CALL, "other", "readStream"), role)


@pytest.mark.parametrize(
    ("command", "launches"),
    [
        ("python -m torch.distributed.run train.py", True),
        ("/env/bin/python3.12 -W ignore -X dev -OO -um torch.distributed.run train.py", True),
        ("python -Wignore /env/bin/torchrun train.py", True),
        ("python -u train.py --launcher torchrun", False),
    ],
)
def test_a_launcher_is_known_whatever_options_python_has(command, launches):
    assert is_launcher(command) == launches
