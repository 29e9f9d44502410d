from cotarget.data.errors import CotargetWarning, InputError

__all__ = ["CotargetWarning", "InputError"]
