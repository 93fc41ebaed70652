"""The types of C and C++, as a module's debug information describes them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from poseidon_lab.frontends.llvm.debug_info import DebugInfo
from poseidon_lab.frontends.llvm.llvm_types import LLVMType

Kind: TypeAlias = Literal["float", "signed", "unsigned", "pointer", "reference", "array", "struct", "other"]
_RECORD_KEYWORDS = {"DW_TAG_structure_type": "struct", "DW_TAG_class_type": "", "DW_TAG_union_type": "union"}
_ENCODINGS: dict[str, Kind] = {
    "DW_ATE_float": "float",
    "DW_ATE_signed": "signed",
    "DW_ATE_signed_char": "signed",
    "DW_ATE_unsigned": "unsigned",
    "DW_ATE_unsigned_char": "unsigned",
    "DW_ATE_boolean": "unsigned",
}
_INDIRECTIONS: dict[str, Kind] = {
    "DW_TAG_pointer_type": "pointer",
    "DW_TAG_reference_type": "reference",
    "DW_TAG_rvalue_reference_type": "reference",
}
_HIDING_FLAGS = ("DIFlagPrivate", "DIFlagProtected", "DIFlagArtificial")


class Member(NamedTuple):
    # A base class and an anonymous struct have no name.
    name: str
    offset: int
    type: "SourceType"
    is_public: bool


@dataclass(frozen=True)
class SourceType:
    """A type without its typedefs. Sizes and offsets are in bytes."""

    kind: Kind
    size: int = 0
    # This is how a declaration spells it, where that is known.
    name: str = ""
    # This is what a pointer or a reference refers to, or an array's element.
    target: "SourceType | None" = None
    members: tuple[Member, ...] = ()
    is_restrict: bool = False

    @property
    def is_number(self) -> bool:
        return self.kind in ("float", "signed", "unsigned")


def from_llvm(type_: LLVMType) -> SourceType:
    """Return what LLVM's type says of a variable that has no debug information, as an `extern` one has not."""
    if type_.name == "array":
        return SourceType("array", type_.size, target=from_llvm(type_.element))
    if type_.name in ("double", "float"):
        return SourceType("float", type_.size, type_.name)
    # LLVM does not say whether an integer is signed. An unsigned one is read through a cast, which suits both.
    return SourceType("unsigned" if type_.is_integer else "other", type_.size)


class TypeReader:
    """Reads types from metadata nodes. In C, a struct's name needs its keyword."""

    def __init__(self, info: DebugInfo, *, is_c: bool) -> None:
        self._info = info
        self._is_c = is_c

    def read(self, node: str, *, follows_pointers: bool = True) -> SourceType:
        """Return the type of a node. Pointers are followed once, since a struct may point to itself."""
        field = self._info.field
        tag = field(node, "tag")
        size = self._bytes(node, "size")
        base = field(node, "baseType")
        if encoding := field(node, "encoding"):
            if encoding == "DW_ATE_complex_float":
                return SourceType("other", size, "double _Complex" if size == 16 else "float _Complex")
            return SourceType(_ENCODINGS.get(encoding, "other"), size, field(node, "name"))
        if tag in _INDIRECTIONS:
            target = self.read(base, follows_pointers=False) if follows_pointers else None
            return SourceType(_INDIRECTIONS[tag], size, target=target)
        if tag == "DW_TAG_array_type":
            return self._array(node)
        if tag in _RECORD_KEYWORDS:
            name = self.qualified_name(node)
            if name and self._is_c:
                name = f"{_RECORD_KEYWORDS[tag]} {name}"
            return SourceType("struct", size, name, members=tuple(self._members(node)))
        if not base.startswith("!"):
            return SourceType("other", size)
        underlying = self.read(base, follows_pointers=follows_pointers)
        if tag == "DW_TAG_typedef":
            return replace(underlying, name=self.qualified_name(node))
        return replace(underlying, is_restrict=underlying.is_restrict or tag == "DW_TAG_restrict_type")

    def qualified_name(self, node: str) -> str:
        """Return the name of a type or a variable, after those of the namespaces and classes that hold it."""
        names = [self._info.field(node, "name")]
        scope = self._info.field(node, "scope")
        while names[0] and self._info.kind(scope) in ("DINamespace", "DICompositeType") and not self._is_c:
            if "exportSymbols" not in self._info.text(scope) and (name := self._info.field(scope, "name")):
                names.insert(0, name)
            scope = self._info.field(scope, "scope")
        return "::".join(names)

    def _bytes(self, node: str, key: str) -> int:
        bits = self._info.field(node, key)
        return int(bits) // 8 if bits.isdigit() else 0

    def _array(self, node: str) -> SourceType:
        type_ = self.read(self._info.field(node, "baseType"), follows_pointers=False)
        for subrange in reversed(self._info.listed(node, "elements")):
            count = self._info.field(subrange, "count")
            type_ = SourceType("array", type_.size * int(count) if count.isdigit() else 0, target=type_)
        return type_

    def _members(self, node: str) -> Iterator[Member]:
        field = self._info.field
        is_class = field(node, "tag") == "DW_TAG_class_type"
        for member in self._info.listed(node, "elements"):
            flags = field(member, "flags")
            if field(member, "tag") not in ("DW_TAG_member", "DW_TAG_inheritance"):
                continue
            if "DIFlagStaticMember" in flags or "DIFlagBitField" in flags:
                continue
            is_public = "DIFlagPublic" in flags if is_class else not any(map(flags.count, _HIDING_FLAGS))
            type_ = self.read(field(member, "baseType"), follows_pointers=False)
            yield Member(field(member, "name"), self._bytes(member, "offset"), type_, is_public)
