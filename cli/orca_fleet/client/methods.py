"""Empty base classes. Type checkers read methods.pyi instead, where they have the methods of the parts."""


class AsyncMethods:
    pass


class BlockingMethods:
    pass
