"""The one path by which a simulator, a policy, a rule or a way to explore becomes machine code."""

import operator
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from numba import extending, types
from numba.core import compiler, errors, ir, typed_passes, untyped_passes
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass

from mcrun.compiling.kernels import checked
from mcrun.compiling.users import containers, stand_ins
from mcrun.compiling.users.allowed import LIST, PIECE, TUPLE, is_in
from mcrun.compiling.users.checks import CheckedLowering
from mcrun.compiling.users.containers import Frozen, is_frozen
from mcrun.compiling.users.flattening import flattened
from mcrun.compiling.users.inspection import Inspection
from mcrun.compiling.users.obstacles import Place, findings, findings_apart


class Compilable:
    """A user's function that is to be compiled. Make it inside `obstacles.collecting`.

    Its compiled form takes so many `positional` arguments, and then those that are `named`.
    """

    def __init__(self, function: Any, positional: int, named: Sequence[str] = ()) -> None:
        takes = [f"argument_{place}" for place in range(positional + len(named))]
        keywords = [f"{name}={own}" for name, own in zip(named, takes[positional:], strict=True)]
        source = f"lambda {', '.join(takes)}: function({', '.join(takes[:positional] + keywords)})"
        names = {"function": function, "__name__": __name__, "arrays": []}
        self._caller = eval(compile(source, "<mcrun>", "eval"), names)
        self.fingerprint = flattened(self._caller).fingerprint()

    def compiled(self) -> Any:
        """Returns it as Numba will compile it, for the types of each call."""
        return checked(self._caller, inlined=True, pipeline_class=OnlyWhatAgrees)


def result_type(function: Any, *takes: Any) -> Any:
    """Compiles a function for these types of arguments, and returns the type of its result."""
    template, _, kinds, named = function.get_call_template(takes, {})
    return template(function.typingctx).apply(kinds, named).return_type


# Numba's compiler, with only the passes that are needed. Its others may change what code means.


@register_pass(mutates_CFG=True, analysis_only=False)
class Flatten(FunctionPass):  # type: ignore[misc]
    _name = "mcrun_flatten"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        function = state.func_id.func
        body = flattened(function)
        function.__globals__.get("arrays", []).extend(body.arrays)
        names = state.func_id.arg_names
        state.func_ir = ir.FunctionIR(
            blocks=body.reached(),
            is_generator=False,
            func_id=state.func_id,
            loc=body.loc,
            definitions={},
            arg_count=len(names),
            arg_names=names,
        )
        return True


@register_pass(mutates_CFG=False, analysis_only=False)
class InferAndInspect(FunctionPass):  # type: ignore[misc]
    """Where Numba finds no types for some statements, the others still show their obstacles."""

    _name = "mcrun_infer_and_inspect"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        def infer(strictly: bool) -> Any:
            contexts = containers.Unifying(state.typingctx), state.targetctx
            return typed_passes.type_inference_stage(
                *contexts, state.func_ir, state.args, state.return_type, raise_errors=strictly
            )

        failure = None
        try:
            kinds, state.return_type, calls, _ = infer(strictly=True)
        except errors.NumbaError as error:
            failure = error
            kinds, _, calls, _ = infer(strictly=False)
        state.typemap = kinds
        state.calltypes = calls
        # A stand-in's obstacle is reported at its call, and Numba may have only been trying it.
        is_ours = state.func_id.func.__module__ == stand_ins.__name__
        with findings_apart() if is_ours else nullcontext(findings()) as found:
            Inspection(state.func_ir.blocks, kinds, calls or {}).run()
            if failure and not found.obstacles:
                advice = "the kinds of these values aren't compiled together"
                found.refuse(Place.of(failure.loc), advice)
        if found.obstacles:
            raise errors.TypingError("it has obstacles")
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class LowerWithChecks(typed_passes.BaseNativeLowering):  # type: ignore[misc]
    _name = "mcrun_lower_with_checks"
    lowering_class = CheckedLowering


class OnlyWhatAgrees(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        passes = PassManager("mcrun")
        for step in (
            Flatten,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.ReconstructSSA,
            InferAndInspect,
            typed_passes.PreLowerStripPhis,
            typed_passes.IRLegalization,
            LowerWithChecks,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(step, step.name())
        passes.finalize()
        return [passes]


# The stand-ins that are chosen by type. They apply only to our own types and functions, so they
# change nothing in what users compile for themselves.


def _choose_item(holder: Any, index: Any) -> Any:
    if is_frozen(holder, dict):
        return stand_ins.value_at
    if not is_frozen(holder, list, tuple):
        return None
    if not isinstance(index, types.SliceType):
        return stand_ins.item_at
    return stand_ins.part_of_list if holder.container is list else stand_ins.part_of_tuple


def _choose_join(first: Any, second: Any) -> Any:
    if not (isinstance(first, Frozen) or isinstance(second, Frozen)):
        return None
    if all(is_in(kind, TUPLE | PIECE) for kind in (first, second)):
        return stand_ins.joined_tuples
    if all(is_in(kind, LIST) or is_frozen(kind, list) for kind in (first, second)):
        return stand_ins.joined_lists
    return None


def _choose_slice(items: Any, part: Any) -> Any:
    return stand_ins.part_of_tuple if is_in(items, TUPLE) else stand_ins.part_of


def _choose_tuple(items: Any) -> Any:
    return stand_ins.same_tuple if is_in(items, TUPLE) else stand_ins.tuple_of_items


def _choose_backward(items: Any) -> Any:
    if isinstance(items, types.RangeType):
        return stand_ins.reversed_range
    return stand_ins.reversed_items


def _offer(function: Any, choose: Any) -> None:
    options = {"pipeline_class": OnlyWhatAgrees, "forceinline": True, "_nrt": True}
    options |= {"boundscheck": True, "error_model": "python"}
    extending.overload(function, jit_options=options, strict=False)(choose)


def _if_frozen(stand_in: Any) -> Any:
    return lambda items: stand_in if isinstance(items, Frozen) else None


def _if_piece(stand_in: Any) -> Any:
    def choose(first: Any, second: Any) -> Any:
        kinds = first, second
        has_piece = any(is_frozen(kind, tuple) for kind in kinds)
        return stand_in if has_piece and all(is_in(k, TUPLE | PIECE) for k in kinds) else None

    return choose


_offer(operator.eq, _if_piece(stand_ins.are_equal))
_offer(operator.ne, _if_piece(stand_ins.are_unequal))
_offer(operator.getitem, _choose_item)
_offer(operator.add, _choose_join)
_offer(operator.iadd, _choose_join)
_offer(len, _if_frozen(stand_ins.length))
_offer(bool, _if_frozen(stand_ins.truth))
_offer(containers.backward, _choose_backward)
_offer(containers.as_tuple, _choose_tuple)
_offer(containers.sliced, _choose_slice)
