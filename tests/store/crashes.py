"""A file system that knows what a kill or a power cut would leave before each of its operations.

It promises only what POSIX does. Data is safe once its file is synced, and a name once its folder is.
Any of a folder's unsynced changes may survive without the others.
"""

import os
import pickle

from tests.store.samples import Unsynced


class File:
    def __init__(self, data=b""):
        self.now = self.synced = data


class Folder:
    def __init__(self):
        self.now, self.synced, self.changes = {}, {}, []

    def change(self, entries):
        self.changes.append(entries)
        self.now = _apply(self.now, [entries])


def _apply(entries, changes):
    for change in changes:
        entries = {name: node for name, node in (entries | change).items() if node}
    return entries


def killed(node):
    return node.now


def power_cut(node):
    return node.synced


def partly(rng):
    def survivor(node):
        if isinstance(node, Folder):
            return _apply(node.synced, [change for change in node.changes if rng.random() < 0.5])
        return rng.choice([node.synced, node.now, node.now[: rng.randint(len(node.synced), len(node.now))]])

    return survivor


def image(folder, survivor, prefix=""):
    """Each path with its bytes, or None for a folder; parents first."""
    found = []
    for name, node in sorted(survivor(folder).items()):
        if isinstance(node, Folder):
            found += [(prefix + name, None), *image(node, survivor, f"{prefix}{name}/")]
        else:
            found.append((prefix + name, survivor(node)))
    return found


def clone(tree):
    return pickle.loads(pickle.dumps(tree))


def from_image(files):
    folders = {"": Folder()}
    for path, data in files:
        parent, name = os.path.split(path)
        node = folders.setdefault(path, Folder()) if data is None else File(data)
        folders[parent].now[name] = folders[parent].synced[name] = node
    return folders[""]


class Disk(Unsynced):
    """Works on real files under `root`, which it fills from `tree`, and keeps `tree` in step."""

    def __init__(self, root, tree=None, *, before=lambda: None, skip=lambda path: False):
        self.root, self.tree, self.before, self.skip = str(root), tree or Folder(), before, skip
        self._open = {}
        os.mkdir(root)
        self._fill(self.tree, self.root, {})

    def _fill(self, folder, path, made):
        for name, node in folder.now.items():
            target = f"{path}/{name}"
            if isinstance(node, Folder):
                os.mkdir(target)
                self._fill(node, target, made)
            elif node in made:
                os.link(made[node], target)
            else:
                with open(made.setdefault(node, target), "wb", buffering=0) as file:
                    file.write(node.now)

    def _node(self, path):
        node = self.tree
        for name in filter(None, path.removeprefix(self.root).split("/")):
            node = node.now[name]
        return node

    def _name(self, path, node):
        self._node(os.path.dirname(path)).change({os.path.basename(path): node})
        return node

    def create(self, path):
        self.before()
        fd = super().create(path)
        self._open[fd] = path, self._name(path, File())
        return fd

    def reopen(self, path, size):
        self.before()
        fd, node = super().reopen(path, size), self._node(path)
        node.now, node.synced = node.now[:size], node.synced[:size]
        self._open[fd] = path, node
        return fd

    def open_lock(self, path):
        self.before()
        if not os.path.exists(path):
            self._name(path, File())
        fd = super().open_lock(path)
        self._open[fd] = path, File()  # the pid in it means nothing after a crash
        return fd

    def write(self, fd, data):
        self.before()
        super().write(fd, data)
        self._open[fd][1].now += data

    def sync(self, fd):
        self.before()
        path, node = self._open[fd]
        if not self.skip(path.removeprefix(self.root)):
            node.synced = node.now

    def sync_dir(self, path):
        self.before()
        node = self._node(path)
        if not self.skip(path.removeprefix(self.root) + "/"):
            node.synced, node.changes = node.now, []

    def rename(self, source, target):
        self.before()
        super().rename(source, target)
        (parent, old), (new_parent, new) = os.path.split(source), os.path.split(target)
        if parent == new_parent:
            self._node(parent).change({old: None, new: self._node(source)})
        else:
            self._name(target, self._node(source))
            self._name(source, None)

    def link(self, source, target):
        self.before()
        super().link(source, target)
        self._name(target, self._node(source))

    def unlink(self, path):
        self.before()
        super().unlink(path)
        self._name(path, None)

    def _link_batch(self, source, target, names):
        def watched():
            for old, new in names:
                self.before()
                yield old, new
                self._name(f"{target}/{new}", self._node(f"{source}/{old}"))

        super()._link_batch(source, target, watched())

    def _unlink_batch(self, folder, names):
        def watched():
            for name in filter(self._node(folder).now.__contains__, names):
                self.before()
                yield name
                self._name(f"{folder}/{name}", None)

        super()._unlink_batch(folder, watched())

    def mkdir(self, path):
        self.before()
        super().mkdir(path)
        self._name(path, Folder())

    def rmdir(self, path):
        self.before()
        super().rmdir(path)
        self._name(path, None)
