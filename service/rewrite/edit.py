"""One rewrite's change to a graph: worked out in full first, so that it can be judged, and only then made."""

from collections.abc import Mapping

from service.ir import dims, lstm
from service.ir.builder import Builder, CannotBuild, new_ops
from service.ir.graph import ABSENT, Declared, Graph, Model, Op, Value, reachable, redirect_producer, redirect_users
from service.ir.table import Trait
from service.ir.text import type_text
from service.rewrite import successors
from service.rewrite.journal import OpNote, Rewrite


class BrokenRule(Exception):
    """A rule offered a replacement of another type, shape or quantization."""


def _is_fresh(value: Value) -> bool:
    return value.id < 0 and value is not ABSENT


def _is_a_bare_copy(output: Value, stand_in: Value) -> bool:
    """Whether a reshape makes the output, and copying the stand-in instead would spare no op before it."""
    reshape = output.made_by(Trait.RESHAPES)
    if reshape is None:
        return False
    source = reshape.input
    return source is stand_in or source.producer is None or source.sole_user is not reshape


class Edit:
    def __init__(self, graph: Graph, root: Op, replacements: Mapping[Value, Value]) -> None:
        self.graph, self.root = graph, root
        self.replacements = {
            old: new for old, new in replacements.items() if old is not new and (old.users or old.is_output)
        }
        for old, new in self.replacements.items():
            fits = not (old.ranked and new.ranked) or dims.may_be_equal(old.shape, new.shape)
            if not (fits and old.same_elements(new)):
                raise BrokenRule(f"it replaces {type_text(old)} by {type_text(new)}")
        self._give_outputs_their_own_tensors()
        self.added = new_ops(self.replacements.values())
        self.removed, self._unread = self._dying_ops()

    def _give_outputs_their_own_tensors(self) -> None:
        """An output keeps its name. If its stand-in is an input or another output, it takes an op to copy it."""
        taken = set()
        for old, new in self.replacements.items():
            if not old.is_output or new.buffer is not None:
                continue
            if new.producer is None or new.is_output or new.variable or new in taken or new in self.replacements:
                if _is_a_bare_copy(old, new):
                    raise CannotBuild("an output needs an op of its own to keep its name")
                self.replacements[old] = Builder().reshape_op(new, new.shape)
            taken.add(new)

    def _dying_ops(self) -> tuple[list[Op], list[Value]]:
        needed = {*self.replacements.values(), *(value for op in self.added for value in op.inputs)}
        readers: dict[Value, int] = {}

        def unread(value: Value) -> bool:
            return not (value.is_output or value in needed or readers.get(value, len(value.users)))

        dying: dict[Op, None] = {}
        stack = [self.root, *(old.producer for old in self.replacements)]
        while stack:
            op = stack.pop()
            if op is None or op in dying or (op.ordered and op is not self.root and not lstm.is_a_reset(op)):
                continue
            if all(value in self.replacements or unread(value) for value in op.outputs):
                dying[op] = None
                for value in dict.fromkeys(op.inputs):
                    readers[value] = readers.get(value, len(value.users)) - 1
                    stack.append(value.producer)
        return sorted(dying, key=lambda op: (op.position, op.id)), [value for value in readers if unread(value)]

    @property
    def growth(self) -> int:
        """Bytes of constants added, less bytes freed."""
        offered = [*self.replacements.values(), *(value for op in self.added for value in op.inputs)]
        kept = {value.buffer for value in offered if value.buffer is not None}
        old = {value.buffer for op in self.removed for value in op.inputs}
        inner = [value for graph in self._callees(self.removed) for value in graph.values()]
        old.update(value.buffer for value in inner)
        new = {value.buffer for value in offered if _is_fresh(value) and value.buffer is not None} - old
        freed = {
            value.buffer for value in (*self._unread, *inner) if value.buffer is not None and not value.buffer.shared
        }
        return sum(map(len, new)) - sum(map(len, freed - kept))

    @staticmethod
    def _callees(ops: list[Op]) -> list[Graph]:
        return reachable(callee for op in ops for callee in op.graphs)

    def commit(self, model: Model, record: Rewrite) -> list[Op]:
        """Make the change and fill in `record`. Returns the ops that deserve another look."""
        graph = self.graph
        graph.offsets = {}
        record.removed = [OpNote.of(op) for op in self.removed]
        pairs = successors.find(self.removed, self.added, self.replacements)
        for op in self.removed:
            graph.remove(op)
        for buffer in (value.buffer for value in self._unread if value.buffer is not None):
            buffer.page_out()
        for old in self.replacements:
            if old.producer is not None:
                redirect_producer(old, Value(old.dtype, old.shape, old.quant, id=model.new_id()))
        for op in self.added:
            self._adopt(model, op)
        stand_ins: dict[Value, Value] = {}
        readers: list[Op] = []
        for old, new in self.replacements.items():
            while new in stand_ins:
                new = stand_ins[new]
            users = list(old.users)
            readers += users
            if new.buffer is not None:
                _make_constant(old, new)
            elif old.is_output or _is_fresh(new):
                redirect_producer(new, old)
                redirect_users(new, old)
                stand_ins[new] = old
            else:
                redirect_users(old, new)
                stand_ins[old] = new
            is_witness = old.is_output or old.producer is not None
            record.affected += [old.id] if is_witness else [op.id for op in users]
        fresh = [value for op in self.added for value in op.outputs if _is_fresh(value)]
        for value in fresh:
            _number(model, value)
        successors.pass_on_names(pairs, set(fresh))
        record.successors = {op.id: successor.id for op, successor in pairs.items()}
        record.results = [value.id for old in self.replacements for value in (old, stand_ins.get(old, old))]
        record.added = [OpNote.of(op) for op in self.added]
        gone = [value for op in self.removed for value in op.outputs] + list(stand_ins)
        record.retired = [v.id for v in gone if v.producer is None and not v.is_output and not _is_fresh(v)]
        record.retired += [op.id for op in self.removed]
        if left := set(self._callees(self.removed)):
            left -= set(reachable(model.entries()))
            record.retired += [op.id for callee in left for op in callee.ops]
            record.retired += [value.id for callee in left for value in callee.values()]
        neighbours = [value.sole_user for op in self.removed for value in op.inputs]
        return [*self.added, *readers, *filter(None, neighbours)]

    def _adopt(self, model: Model, op: Op) -> None:
        op.id, op.is_clone, op.device = model.new_id(), False, self.root.device
        for callee in (callee for callee in op.graphs if callee.id < 0):
            _adopt_graph(model, callee)
        if op.position < 0:
            op.position = self.root.position
        for value in op.inputs:
            if _is_fresh(value) and value.producer is None:
                value.id = model.new_id()
        self.graph.add(op)


def _number(model: Model, value: Value) -> None:
    value.id = model.new_id()
    if value.buffer is None:
        value.name = f"{value.producer.kind.name.lower() if value.producer else 'operand'}_{value.id}"


def _adopt_graph(model: Model, graph: Graph) -> None:
    graph.id = model.next_graph_id
    model.next_graph_id += 1
    model.graphs.append(graph)
    for op in graph.ops:
        op.id, op.is_clone = model.new_id(), False
    for value in graph.values():
        _number(model, value)


def _make_constant(value: Value, constant: Value) -> None:
    assert constant.buffer is not None
    constant.buffer.shared |= not _is_fresh(constant)
    value.buffer, value.shape, value.ranked, value.known = constant.buffer, constant.shape, True, None
    # An output goes on telling apps which of its dimensions are dynamic.
    signature = value.declared.signature if value.is_output and value.declared else ()
    value.declared = Declared(dims.example(constant.shape), signature)
