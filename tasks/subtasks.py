from .task import Restricted, Subtask

__all__ = ["Restricted", "Subtask"]
