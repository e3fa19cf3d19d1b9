"""The numbers and layouts of native/target/log/format.h, which explains them.

native/target/log/to_python.py writes this one. Do not edit it.
"""

# fmt: off
import enum
import struct
from typing import NamedTuple

MAGIC = b"\x89LPLOG\r\n"
VERSION = 1
PYTHON_PERIOD = 2000000
MOST_DOUBLINGS = 10
MAX_PYTHON_STACKS = 0xffffff
GPU_HOST = -1
GPU_UNKNOWN = -0x7fffffffffffffff - 1
KEY_FREE = 1 << 30
KEY_OBJECT = 1 << 31
ROOM = 0x80000000000000
OVER_BUDGET = -1
SIGNALS_IN_GAP = 3
DATA_BYTES = 15
MAX_TEXT = 16384
MAX_FUNCTIONS = 1 << 26
LONGEST_PAIR_INTERVAL = 1 << 28
RANK_VARIABLES = (
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "MV2_COMM_WORLD_RANK",
    "MPI_RANK",
    "MPI_RANKID",
    "SLURM_PROCID",
    "MPI_LOCALRANKID",
    "PBS_NODENUM",
)
SIZE_VARIABLES = (
    "WORLD_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
)
OTHER_VARIABLES = (
    "LOCAL_RANK",
    "SLURM_JOB_ID",
    "OMP_NUM_THREADS",
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
)
STACKS_MAGIC = b"\x89LPSIG\r\n"
STACKS_SUFFIX = ".stacks.lplog"
STACK_BYTES = 65536
STACK_BLOCK = 128
CONTROL_FILE = "control.lplog"
CONTROL_MAGIC = b"\x89LPCTL\r\n"


class Timer(enum.IntEnum):
    BOOTTIME = 0
    TSC = 1


class Record(enum.IntEnum):
    DATA = 1
    CLOCK = 2
    INFO = 3
    THREAD_NAME = 4
    NAME = 5
    ENTER = 6
    ENTER_UNSEEN = 7
    EXIT = 8
    CALL = 9
    THROTTLED = 10
    MARK = 11
    BEGIN = 12
    BEGIN_UNSEEN = 13
    END = 14
    SUSPEND = 15
    RESUME = 16
    STRAY_END = 17
    ROCTX_CALL = 18
    GATE = 19
    WAIT = 20
    WOKEN = 21
    SIGNAL = 22
    RECEIVE = 23
    WROTE = 24
    READ = 25
    CONNECTED = 26
    FACT = 27
    COUNTED = 28
    MAPPING = 29
    CODE = 30
    JUMPED_OUT = 31
    LEFT = 32
    MAY_HAVE_LEFT = 33
    CHILD_EXITED = 34
    IN_HANDLER = 35
    LOCKED = 36
    NOTIFIED = 37
    BYTECODE = 38
    CALLBACK = 39
    TURN = 40
    TURN_OF = 41
    TURN_END = 42
    AWAITING = 43
    TASK_NAME = 44
    POLLED = 45
    GPU = 46
    PYTHON_FRAME = 47
    PYTHON_STACK = 48
    GAP = 49
    STARTED_BY = 50


class Turn(enum.IntEnum):
    IS_TIMER = 1
    IS_GREENLET = 2
    IS_GROUP = 4
    IS_CANCELLED = 8
    IS_DONE = 16
    IS_LOOP = 32


class Fact(enum.IntEnum):
    COMMUNICATOR = 0
    POSTED = 1
    PREPARED = 2
    RESTARTED = 3
    COMPLETED = 4
    ABANDONED = 5
    QUEUE = 6
    AFTER = 7
    GEOMETRY = 8
    COMMAND = 9
    RAN = 10
    ALLOCATED = 11
    FREED = 12
    USER_EVENT = 13
    MISSED = 14
    UNSEEN = 15


class Gpu(enum.IntEnum):
    CORRELATION = 0
    STREAM = 1
    STREAM_ID = 2
    EVENT = 3
    START_EVENT = 4
    STOP_EVENT = 5
    FLAGS = 6
    CREATED = 7
    CHOSEN = 8
    AWAITED = 9
    STATUS = 10
    BYTES = 11
    ALLOCATED = 12
    FREED = 13
    KERNEL = 14
    COPY = 15
    FILL = 16
    NAME = 17
    DEVICE = 18
    STREAM_KIND = 19
    STARTED = 20
    FLUSHED = 21
    DROPPED = 22
    PROBLEM = 23
    THREAD = 24


class Mpi(enum.IntEnum):
    SEND = 1
    SYNCHRONOUS_SEND = 2
    RECEIVE = 3
    PROBE = 4
    ALL_TO_ALL = 5
    FROM_ROOT = 6
    TO_ROOT = 7
    LOOSE = 8


class Command(enum.IntEnum):
    FINISH = 1
    AWAIT = 2
    MARKER = 3
    BARRIER = 4
    KERNEL = 5
    FILL = 6
    DEVICE_TO_HOST = 7
    HOST_TO_DEVICE = 8
    DEVICE_TO_DEVICE = 9
    MAP_OR_MIGRATE = 10


class Wait(enum.IntEnum):
    SEMAPHORE = 0
    PYTHON_LOCK = 1
    GIL = 2
    MUTEX = 3
    RWLOCK = 4
    CONDITION = 5
    BARRIER = 6
    FUTEX = 7
    JOIN = 8
    CHILD = 9
    READ = 10
    WRITE = 11
    POLL = 12
    ACCEPT = 13
    OMP_BARRIER = 14
    OMP_TASKS = 15
    OMP_IDLE = 16
    SIGNAL = 17
    SLEEP = 18
    FILE_LOCK = 19
    ONCE = 20


class Space(enum.IntEnum):
    ADDRESS = 0
    THREAD_START = 1
    THREAD_END = 2
    PROCESS_START = 3
    PROCESS_END = 4
    KILL = 5
    ANY_CHILD = 6
    NAMED_SEMAPHORE = 7
    PIPE = 8
    SOCKET = 9
    CONNECTION = 10
    OPENMP = 11
    CONDITION = 12
    EVENTFD = 13
    SENT_SIGNAL = 14
    FILE_LOCK = 15
    SHARED_ADDRESS = 16


class Omp(enum.IntEnum):
    FORK = 0
    NEWS = 1
    CREATED = 2
    FINISHED = 3
    CHILDREN = 4
    SHUTDOWN = 5


class Flag(enum.IntEnum):
    AFTER_WAIT = 1
    BROADCAST = 2
    GAVE_UP = 4


class NoObject(enum.IntEnum):
    TIMED_OUT = 0
    DID_NOT_BLOCK = 1
    UNKNOWN_CAUSE = 2


class MarkerCall(enum.IntEnum):
    roctxMarkA = 0
    roctxRangePushA = 1
    roctxRangePop = 2
    roctxRangeStartA = 3
    roctxRangeStop = 4
    roctxGetThreadId = 5
    roctxProfilerPause = 6
    roctxProfilerResume = 7
    roctxNameOsThread = 8
    roctxNameHsaAgent = 9
    roctxNameHipDevice = 10
    roctxNameHipStream = 11


class StackRecord(enum.IntEnum):
    STACK_PADDING = 1
    STACK_MAPPING = 2
    STACK_COPY = 3


class Option(enum.IntEnum):
    EXACT = 1
    MARKERS_ONLY = 2
    START_PAUSED = 4
    CORE_TABLE = 8
    CONTROL_TABLE = 16
    NAME_TABLE = 32
    AVOID_TSC = 64
    NEWEST_ONLY = 128


class Coarseness(enum.IntEnum):
    FULL_DETAIL = 0
    NO_CALLS = 1


class Header(NamedTuple):
    magic: bytes
    version: int
    clock: int
    pid: int
    ppid: int
    tid: int
    stop_errno: int
    born: int
    image: int
    boot: int
    stop_time: int
    dropped_other: int
    dropped_calls: int
    dropped_markers: int
    ignored: int
    first_tick: int
    reach: int
    own_ns: int
    charged_ns: int


HEADER = struct.Struct("<8sIIiiiiQQQQQQQQQQQQ")


class Slot(NamedTuple):
    time: int
    word: int


SLOT = struct.Struct("<QQ")


class PythonFrame(NamedTuple):
    callers: int
    function: int
    line: int


PYTHON_FRAME = struct.Struct("<III")


class Mapping(NamedTuple):
    key: int
    start: int
    end: int
    offset: int
    size: int
    modified: int


MAPPING = struct.Struct("<QQQQQQ")


class Code(NamedTuple):
    address: int
    mapping: int


CODE = struct.Struct("<QQ")


class GpuKernel(NamedTuple):
    start: int
    end: int
    correlation: int
    name: int
    device: int
    stream: int
    queue: int
    graph: int
    graph_node: int
    grid_x: int
    grid_y: int
    grid_z: int
    workgroup_x: int
    workgroup_y: int
    workgroup_z: int
    group_bytes: int
    private_bytes: int


GPU_KERNEL = struct.Struct("<qqqqqqqqqqqqqqqqq")


class GpuCopy(NamedTuple):
    start: int
    end: int
    correlation: int
    name: int
    device: int
    stream: int
    queue: int
    graph: int
    graph_node: int
    bytes: int
    source: int
    target: int


GPU_COPY = struct.Struct("<qqqqqqqqqqqq")


class Snapshot(NamedTuple):
    period: int
    address: int
    stack: int
    size: int
    scan: int
    register_count: int
    changed: bytes
    registers: bytes


SNAPSHOT = struct.Struct("<QQQIIQ64s256s")


class Period(NamedTuple):
    delay: int
    duration: int
    repeat: int


PERIOD = struct.Struct("<QQQ")


class Control(NamedTuple):
    magic: bytes
    version: int
    options: int
    budget: int
    lost_logs: int
    lost_errno: int
    origin: int
    first: int
    last: int
    period_count: int
    sample_units: int
    periods: bytes
    launcher: int
    sample_period: int
    only_in: bytes
    filters: bytes
    calls_until: int
    markers_until: int
    gap_from: int
    gap_until: int
    coarseness: int
    keeps_waits: int
    limit: int
    calls_share: int
    paced_share: int
    paced_free: int
    free_until: int
    spent: int
    paced: int
    sampled: int
    in_window: int
    dropped_markers: int
    clock_lead: int
    lost_time: int
    in_imports: int
    imports_share: int
    wall_lead: int
    messages_until: int
    gap_cut_at: int
    held_until: int


CONTROL = struct.Struct("<8sIIqIiQQQII384sII568s2880sQQQQIIqqqqQqqqqQqQqqqQQQ8x")
