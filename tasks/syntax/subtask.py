from .syntax import SyntaxSubtask as SyntaxSubtask
