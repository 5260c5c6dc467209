"""The local model state space network (LMSSN) and its growth."""
