"""Imports the workspace's scripts by their paths."""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType, ModuleType

_SEPARATOR = re.compile(r"[/.]+")


def module_name(path: str) -> str:
    """Return the name under which a path, or another spelling of a module, is found."""
    parts = filter(None, _SEPARATOR.split(path.lower().replace("-", "_")))
    return ".".join("_" + part if part[0] in "0123456789" else part for part in parts)


class Workspace:
    """A finder for the files that the worker has copied under a root."""

    def __init__(self, root: str, files: Sequence[str]) -> None:
        self.root = root
        self.sources: dict[str, bytes] = {}
        self._paths: dict[str, str] = {}
        self._folders: set[str] = set()
        for file in files:
            path = os.path.join(root, file)
            with open(path, "rb") as source:
                self.sources[path] = source.read()
            name = module_name(file.removesuffix(".py"))
            self._paths[name.removesuffix(".__init__")] = path
            while name := name.rpartition(".")[0]:
                self._folders.add(name)

    def load(self, file: str) -> ModuleType:
        """Make the workspace importable, and import one of its files."""
        sys.meta_path.insert(0, self)
        # Interpreters that multiprocessing spawns inherit the path, but not this finder.
        sys.path.append(self.root)
        return importlib.import_module(module_name(file.removesuffix(".py")))

    def find_spec(
        self, fullname: str, _path: object = None, _target: object = None, /
    ) -> ModuleSpec | None:
        """Find a script, or a folder of scripts, for the import system."""
        name = module_name(fullname)
        if path := self._paths.get(name):
            loader = _Loader(fullname, path, self.sources[path], name in self._folders)
            return spec_from_file_location(fullname, path, loader=loader)
        return ModuleSpec(fullname, None, is_package=True) if name in self._folders else None


class _Loader(SourceFileLoader):
    """Loads a script without writing bytecode, which no later run could use."""

    def __init__(self, fullname: str, path: str, source: bytes, is_also_folder: bool) -> None:
        super().__init__(fullname, path)
        self._source = source
        self._is_also_folder = is_also_folder

    def get_code(self, _fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        if self._is_also_folder:
            module.__path__ = []
        super().exec_module(module)
