"""Storage that fails, under the calls by which Python reaches it."""

import builtins
import io
import os

CALLS = ("open", "read", "stat", "list")


def break_storage(set_attribute, fails):
    """`fails(call, path)` gives the errno with which that call is to fail, or None."""
    paths = {}  # by descriptor

    def check(call, path):
        if isinstance(path, str | os.PathLike) and (number := fails(call, os.path.abspath(path))):
            raise OSError(number, os.strerror(number))

    def checked(call, real):
        def function(target, *rest, **options):
            check(call, paths.get(target, target))
            return real(target, *rest, **options)

        return function

    class File(io.FileIO):
        def readinto(self, buffer):
            check("read", self.name)
            return super().readinto(buffer)

    def open_descriptor(path, flags, *rest, real=os.open, **options):
        if not flags & os.O_CREAT:
            check("open", path)
        paths[descriptor := real(path, flags, *rest, **options)] = path
        return descriptor

    def open_file(path, mode="r", *rest, real=builtins.open, **options):
        if mode != "rb":
            return real(path, mode, *rest, **options)
        check("open", path)
        return io.BufferedReader(File(path))

    set_attribute(os, "open", open_descriptor)
    set_attribute(builtins, "open", open_file)
    for call, name in (("read", "pread"), ("stat", "stat"), ("list", "scandir")):
        set_attribute(os, name, checked(call, getattr(os, name)))
