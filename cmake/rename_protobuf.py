"""Copies protobuf's shared library under names of our own, so that it never meets an application's protobuf.

Debian's static library cannot go into a shared one. Usage: rename_protobuf.py LIBRARY COPY NAMESPACE
"""

import functools
import re
import sys
from pathlib import Path


def gnu_hash(name: bytes) -> int:
    return functools.reduce(lambda value, byte: value * 33 + byte, name)


source, copy, namespace = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3].encode()
# With the same length and hash, the library's table of symbols stays valid.
assert (len(namespace), gnu_hash(namespace)) == (len(b"google"), gnu_hash(b"google"))
code = source.read_bytes().replace(b"6google8protobuf", b"6" + namespace + b"8protobuf")
(soname,) = set(re.findall(rb"libprotobuf-lite\.so[.\d]+", code))
assert len(copy.name) <= len(soname)
copy.write_bytes(code.replace(soname, copy.name.encode().ljust(len(soname), b"\0")))
