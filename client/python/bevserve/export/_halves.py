"""Cuts a model's forward pass into the functions that the server's networks compute."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ._copies import replace_deformable
from ._errors import ExportError
from ._half import in_fp32
from ._inputs import Binding, Input, with_axes
from ._lift import Encoded, Lift
from ._nested import changed, cloned, named_tensors, replaced, tensors_in
from ._networks import Case, Network, other_values
from ._passes import Arguments, Call, Finished, Pass, name_of, untraced

Change = Callable[[Tensor], Tensor]


@dataclass
class Cuts:
    """The places that export_model() was given."""

    forward: Any
    pool: Any
    images: Any
    other_inputs: Sequence[Input]
    outputs: Mapping[str, Any]
    encoder_outputs: Mapping[str, Any]
    grid_network: Any
    joined_grid: Any
    fp32: Sequence[Any]


def _on_images(run: Pass, change: Change) -> None:
    """They are the largest tensor of three planes among the arguments of `images`."""

    def wrapper(call: Call, arguments: Arguments) -> Any:
        found = [(p, t) for p, t in tensors_in(arguments) if t.dim() >= 4 and t.shape[-3] == 3]
        if not found:
            raise ExportError(f"images: {name_of(run.cuts.images)} is given none of [1,N,3,H,W]")
        path, own = max(found, key=lambda pair: pair[1].numel())
        if own.shape[:-4].numel() != 1:
            raise ExportError(
                f"images: they are {list(own.shape)}; give a batch of one, or name under images "
                "what takes the images of one frame"
            )
        images = change(own.reshape(own.shape[-4:]))
        return call(replaced(arguments, path, with_axes(images, own.dim() - 4)))

    run.around_first(run.cuts.images, wrapper)


def _on_outputs(
    run: Pass, places: Mapping[str, Any], take: Callable[[Mapping[str, Tensor]], None]
) -> None:
    """Gives `take` the tensors in the result at each place, by name."""

    def wrapper(prefix: str, place: Any, call: Call, arguments: Arguments) -> Any:
        part = result = call(arguments)
        for key in place[1:] if isinstance(place, tuple) else ():
            part = part[key]
        named = named_tensors(part, prefix)
        if not named:
            raise ExportError(f"outputs: {name_of(place)} gives no tensor; name a module that does")
        take(named)
        return result

    for prefix, place in places.items():
        run.around_first(place, partial(wrapper, prefix, place))


def _on_memories(run: Pass, take: Callable[[Mapping[str, Tensor]], None]) -> None:
    """Gives `take` what comes back at the next frame, under the name of its input."""

    def keep(name: str, values: Tensor) -> Tensor:
        take({name: values})
        return values

    for declared in run.cuts.other_inputs:
        if declared.output is not None:
            run.on_result(declared.output, partial(keep, declared.name))


def _other_sample(_path: Any, value: Any) -> Any:
    is_tensor = isinstance(value, Tensor) and value.is_floating_point()
    is_array = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return other_values(value) if is_tensor or is_array or isinstance(value, float) else value


def _identity_like(own: Tensor) -> Tensor:
    return torch.eye(int(own.shape[-1]), dtype=own.dtype, device=own.device).expand(own.shape)


def _keep_in_fp32(tracer: Any, call: Call, arguments: Arguments) -> Any:
    with in_fp32(tracer):
        return call(arguments)


class Halves:
    """The constructor runs the model's own forward pass, and keeps its values at each cut."""

    images: Tensor
    encoded: Encoded

    def __init__(self, model: nn.Module, cuts: Cuts, sample: Arguments) -> None:
        self._cuts, self._sample = cuts, sample
        self.poolings = 0
        self.bindings: dict[str, Binding] = {}
        self.outputs: dict[str, Tensor] = {}
        self.encoder_outputs: dict[str, Tensor] = {}
        self._memories: dict[str, Tensor] = {}
        self._seen: dict[str, Any] = {}
        run, lift = Pass(model, cuts, sample), Lift()
        self._watch(run, lift)
        with lift.watching():
            self.result, self.model = run.run(), run.model
        self._at_start, self._after_a_frame = (model, cuts), (run.model, run.cuts)

    def _watch(self, run: Pass, lift: Lift) -> None:
        def keep(name: str, values: Tensor) -> Tensor:
            self._seen[name] = values.clone()
            return values

        def after_images(name: str) -> Tensor:
            if "images" not in self._seen:
                raise ExportError(f"{name}: it comes before {name_of(run.cuts.images)} is called")
            self.images = self._seen["images"]
            return self.images

        def bind(declared: Input, own: Tensor) -> Tensor:
            cameras, is_early = len(after_images(declared.name)), not self.poolings
            self.bindings[declared.name] = Binding(declared, own.clone(), is_early, cameras)
            return own

        def count(call: Call, arguments: Arguments) -> Any:
            self.poolings += 1
            return call(arguments)

        def pool(call: Call, arguments: Arguments) -> Any:
            self.encoded = cloned(lift.find(arguments, after_images("pool").shape))
            result = call(arguments)
            self._seen["pooled"] = cloned(result)
            return result

        cuts = run.cuts
        run.around(cuts.pool, count)
        run.around_first(cuts.pool, pool)
        run.on_result(cuts.pool, partial(keep, "grid"))
        for declared in cuts.other_inputs:
            run.on_argument(declared.at, partial(bind, declared))
        if cuts.grid_network is not None:
            run.on_result(cuts.grid_network, partial(keep, "prepared"))
        if cuts.joined_grid is not None:
            run.on_argument(cuts.joined_grid, partial(keep, "joined"))
        _on_outputs(run, cuts.outputs, lambda named: self.outputs.update(cloned(named)))
        _on_outputs(run, cuts.encoder_outputs, lambda n: self.encoder_outputs.update(cloned(n)))
        _on_memories(run, lambda named: self._memories.update(cloned(named)))
        _on_images(run, partial(keep, "images"))

    @property
    def pooled_grid(self) -> Tensor:
        grid: Tensor = self._seen["grid"]
        return grid

    def inputs_of(self, role: str) -> list[Binding]:
        ordered = [self.bindings[declared.name] for declared in self._cuts.other_inputs]
        return [b for b in ordered if role == ("encoder" if b.in_encoder else "head")]

    def _memories_of(self, role: str, named: Mapping[str, Tensor]) -> dict[str, Tensor]:
        mine = [binding for binding in self.inputs_of(role) if binding.name in named]
        return {binding.output: binding.served(named[binding.name]) for binding in mine}

    def _supply(self, run: Pass, role: str, given: Sequence[Tensor]) -> None:
        """Puts a network's other inputs in place of the model's own values."""
        bindings = self.inputs_of(role)
        has_earlier = given[-1] if len(given) > len(bindings) else None
        declared = {each.name: each for each in run.cuts.other_inputs}
        for binding, values in zip(bindings, given):
            change = partial(binding.for_model, values, has_earlier=has_earlier)
            run.on_argument(declared[binding.name].at, change)
            for place in declared[binding.name].identities:
                run.on_argument(place, _identity_like)

    def _compute(
        self, role: str, names: Sequence[str], start_from: Any, first: Tensor, *others: Tensor
    ) -> dict[str, Tensor]:
        """Runs the forward pass as far as the outputs `names`, and traces it from `first` on.

        `start_from` has the arguments of a Pass.
        """
        outputs: dict[str, Tensor] = {}

        def take(named: Mapping[str, Tensor]) -> None:
            outputs.update(named)
            if set(names) <= set(outputs):
                raise Finished

        tracer = torch._C._get_tracing_state()
        with untraced() as resume:
            run, lift = Pass(*start_from), Lift()
            cuts, shape = run.cuts, tuple(self.images.shape)
            replace_deformable(run.model)

            def start(_own: Tensor) -> Tensor:
                resume()
                return first

            def pool(_call: Call, arguments: Arguments) -> Any:
                if role == "encoder" and "depth" not in outputs:
                    depth, features, _ = lift.find(arguments, shape)
                    take({"depth": depth, "features": features})
                return cloned(self._seen["pooled"])

            def take_grid(grid: Tensor) -> Tensor:
                take({"grid": grid})
                return grid

            for part in cuts.fp32:
                run.around(part, partial(_keep_in_fp32, tracer))
            run.around(cuts.pool, pool)
            self._supply(run, role, others)
            _on_memories(run, lambda named: take(self._memories_of(role, named)))
            if role == "grid_network":
                run.on_result(cuts.grid_network, take_grid)
            else:
                _on_outputs(run, cuts.encoder_outputs if role == "encoder" else cuts.outputs, take)
            if role == "encoder":
                _on_images(run, start)
            elif role == "head" and cuts.joined_grid is not None:
                run.on_argument(cuts.joined_grid, start)
            else:
                run.on_result(cuts.pool, start)
            with lift.watching():
                run.run()
        return outputs

    def network(self, role: str, boxes: str | None = None) -> Network:
        """`boxes` names a head's output that holds boxes."""
        first, outputs = self._ends(role)
        memories, bindings = self._memories_of(role, self._memories), self.inputs_of(role)
        for binding in bindings:
            if binding.is_memory and memories[binding.output].shape != binding.value.shape:
                raise ExportError(
                    f"{binding.name}: it is {list(binding.value.shape)}, but its output is "
                    f"{list(memories[binding.output].shape)}"
                )
        outputs = {**outputs, **memories}
        flags = [first.new_zeros(len(first), 1)] * any(b.needs_has_earlier for b in bindings)
        cases = [Case([first, *(b.at_scene_start() for b in bindings), *flags], outputs)]
        # Another sample, and a model that has run before, show in the checks whatever reaches the
        # outputs past the declared inputs. But a memory must be traced as it starts a scene.
        sample = changed(self._sample, _other_sample)
        state = self._at_start if memories else self._after_a_frame
        function = partial(self._compute, role, list(outputs), (*state, sample))
        if memories and role == "head":
            later = [memories.get(b.output, other_values(b.at_scene_start())) for b in bindings]
            inputs = [first, *later, *(flag + 1 for flag in flags)]
            next_frame = *self._after_a_frame, changed(sample, _other_sample)
            computed = self._compute(role, list(outputs), next_frame, *cloned(inputs))
            cases.append(Case(inputs, {name: computed[name] for name in outputs}))
        stay = [*(b.is_fp32 for b in bindings), *(True for _ in flags)]
        fp32_inputs = [index for index, is_fp32 in enumerate(stay, 1) if is_fp32]
        fp16_outputs = memories if role == "head" else outputs
        return Network(role, function, cases, fp32_inputs, list(fp16_outputs), boxes)

    def _ends(self, role: str) -> tuple[Tensor, Mapping[str, Tensor]]:
        """A network's first input, and its outputs, in the model's own forward pass."""
        if role == "encoder":
            depth, features, _ = self.encoded
            return self.images, {"depth": depth, "features": features, **self.encoder_outputs}
        if role == "grid_network":
            return self.pooled_grid, {"grid": self._seen["prepared"]}
        return self._seen.get("joined", self.pooled_grid), self.outputs
