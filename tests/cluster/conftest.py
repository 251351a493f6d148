import signal

import pytest
from cluster_tools import User, sandbox


@pytest.fixture(scope="session", autouse=True)
def hear_ctrl_c():
    """A shell starts a background job with SIGINT ignored, and every command would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="module")
def cluster():
    """A site without accounting."""
    with sandbox() as started:
        yield started


@pytest.fixture(scope="module")
def accounting_cluster():
    with sandbox("MinJobAge=2", accounting=True) as started:
        yield started


@pytest.fixture
def new_user(tmp_path):
    users = []

    def make(cluster=None, name="work"):
        users.append(User(tmp_path / name, cluster))
        return users[-1]

    yield make
    for user in users:
        if user.cluster:
            user.cluster.empty()
        user.leave()


@pytest.fixture
def user(new_user, cluster):
    return new_user(cluster).config()


@pytest.fixture
def local_user(new_user):
    return new_user().config()
