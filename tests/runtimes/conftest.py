import pytest

from support.ranks import Mpi


@pytest.fixture(params=["openmpi", "mpich"])
def mpi(request, tmp_path):
    env = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "OMPI_MCA_mpi_yield_when_idle": "1",
        "OMPI_MCA_hwloc_base_binding_policy": "none",  # A rank tied to a busy core is a straggler.
        "OMPI_MCA_btl": "self,vader",
        "OMPI_MCA_oob_tcp_if_include": "lo",
        "UCX_TLS": "self,sm",
        "UCX_LOG_LEVEL": "error",
    }
    return Mpi(request.param, tmp_path, env)
