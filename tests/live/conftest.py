from tests.live.synapse import synapse

__all__ = ["synapse"]
