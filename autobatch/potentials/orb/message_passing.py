"""ORB's edge encoder and its rounds of message passing, forward and back.

There are A atoms and E edges. The L features of each edge are its `links`. The edges' layers are
most of the work, and all that is ever compiled or rounded; what atoms collect is summed in float32.
The layer that reads the geometry is never rounded. Nor are the atoms' layers, which are a
fourteenth of the work and would double the error.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from autobatch.device.torch_settings import allowing_tf32
from autobatch.potentials.orb.checkpoint import OrbCheckpoint
from autobatch.potentials.orb.layers import MLP, Activations, Incidence, Layer


class Products(StrEnum):
    PLAIN = "float32"
    """Float32, or float64 in a network of that type."""
    TF32 = "TF32"
    FLOAT16 = "float16"
    """It has TF32's digits, twice its speed and half its memory traffic, but a narrow range."""


def encode(encoder: MLP, hidden: Tensor) -> tuple[Tensor, Activations]:
    """The first links, from what the encoder's first layer has made of the geometry."""
    kept = encoder.forward(hidden.to(encoder.layers[0].weight.dtype))
    return torch.mul(kept.unit(), encoder.gain, out=torch.empty_like(kept.last)), kept


def encode_back(encoder: MLP, kept: Activations, of_links: Tensor) -> Tensor:
    return encoder.backward(of_links.mul_(encoder.gain), kept)


class EdgeNetwork(NamedTuple):
    first: Layer
    """It reads the links, and in float16 the features of the sender and the receiver too."""
    rest: MLP
    gates: Layer
    """How much of a message reaches the sender, and the receiver."""

    @classmethod
    def of(cls, weights: OrbCheckpoint, name: str, first: Layer) -> Self:
        gates = weights.affine(f"{name}._send_attn"), weights.affine(f"{name}._receive_attn")
        both = Layer.of(dtype := first.weight.dtype, *map(torch.cat, zip(*gates, strict=True)))
        return cls(first, MLP.of(weights, f"{name}._edge_mlp", dtype), both)


class Messages(NamedTuple):
    """What the way back needs of the way forward."""

    activations: Activations
    openings: Tensor
    """(E, 2) The gates before the envelope."""
    envelope: Tensor
    """(E, 1)"""


def send(
    network: EdgeNetwork, ends: Incidence, offers: Tensor, links: Tensor, envelope: Tensor
) -> tuple[Tensor, Messages]:
    """Adds the messages to the `links`, and returns (A, 2L) what each atom has sent and received,
    before the gain. The atoms offer their part of the first layer, or in float16 their features."""
    if links.dtype is torch.float16:
        hidden = network.first(ends.beside(links, offers.half()))
    else:
        hidden = ends.read(offers).addmm_(links, network.first.weight.T)
    activations = network.rest.forward(hidden)
    openings, unit = network.gates(links).to(envelope.dtype).sigmoid(), activations.unit()
    links.addcmul_(unit, network.rest.gain)
    return ends.collect(unit, openings * envelope), Messages(activations, openings, envelope)


def send_back(
    network: EdgeNetwork, ends: Incidence, kept: Messages, of_sums: Tensor, of_links: Tensor
) -> tuple[Tensor, Tensor]:
    """Carry the slopes of what `send` gave back to the first layer's output and the envelope.
    Those of the links are updated in place."""
    (activations, openings, envelope), (_, width), dtype = kept, of_links.shape, of_links.dtype
    gates = openings * ends.dots(of_sums, activations.last) / activations.length
    messages = ends.read(of_sums, (openings * envelope).to(dtype))
    hidden = network.rest.backward(messages.addcmul_(of_links, network.rest.gain), activations)
    of_links.addmm_((gates * (1 - openings) * envelope).to(dtype), network.gates.backward)
    of_links.addmm_(hidden, network.first.backward[:, :width])
    return hidden, gates.sum(1, keepdim=True)


class Round(NamedTuple):
    to_edges: Layer | None
    """The part of the edges' first layer that reads their two ends, taken once per atom. In float16
    it is cheaper to multiply for each edge than to move the products there, and this is None."""
    edges: EdgeNetwork
    from_edges: Layer
    atoms: MLP

    @classmethod
    def of(cls, weights: OrbCheckpoint, name: str, edge_dtype: torch.dtype) -> Self:
        (whole, bias), dtype = weights.affine(f"{name}._edge_mlp.mlp.NN-0"), weights.dtype
        if edge_dtype is torch.float16:
            first, to_edges = Layer.of(edge_dtype, whole, bias), None
        else:
            link, *ends = whole.chunk(3, dim=1)
            first = Layer.of(dtype, link)
            to_edges = Layer.of(dtype, torch.cat(ends), torch.cat([bias, 0 * bias]))
        edges = EdgeNetwork.of(weights, name, first)
        to_atoms, bias = weights.affine(f"{name}._node_mlp.mlp.NN-0")
        (own, received, sent), gain = to_atoms.chunk(3, dim=1), edges.rest.gain
        from_edges = Layer.of(dtype, torch.cat([own, sent * gain, received * gain], dim=1), bias)
        return cls(to_edges, edges, from_edges, MLP.of(weights, f"{name}._node_mlp", dtype))

    def to_ends(self, ends: Incidence, slope: Tensor) -> Tensor:
        """Carry the slope of the edges' first layer back to the atoms' features."""
        if self.to_edges:
            return ends.collect(slope) @ self.to_edges.backward
        whole = self.edges.first.backward
        each = _unrounded_product(slope, whole[:, whole.shape[1] // 3 :]).unflatten(1, (2, -1))
        return ends.collect(each).unflatten(1, (2, -1)).sum(1)


def _unrounded_product(left: Tensor, right: Tensor) -> Tensor:
    if left.dtype is torch.float16:
        return torch.mm(left, right, out_dtype=torch.float32)
    return left @ right


class Tape(NamedTuple):
    """What the way back needs. It is used up on the way."""

    ends: Incidence
    encoded: Activations
    rounds: list[tuple[Messages, Activations]]


class MessagePassing:
    def __init__(self, weights: OrbCheckpoint, products: Products, compiled: bool) -> None:
        """Compiling fuses the elementwise work between the edges' products."""
        count = weights.sizes["num_message_passing_steps"]
        name = "model._encoder._edge_fn"
        dtype = torch.float16 if products is Products.FLOAT16 else weights.dtype
        self._from_geometry = Layer.of(weights.dtype, *weights.affine(f"{name}.mlp.NN-0"))
        self._to_geometry = Layer.of(dtype, self._from_geometry.weight).backward
        self._encoder = MLP.of(weights, name, dtype)
        self._rounds = [Round.of(weights, f"model.gnn_stacks.{i}", dtype) for i in range(count)]
        self._products, self._compiled = products, {}
        for function in (encode, encode_back, send, send_back) if compiled else ():
            self._compiled[function] = torch.compile(function, dynamic=True, fullgraph=True)
        for tensor in tree_leaves([self._encoder, [each.edges for each in self._rounds]]):
            if compiled and tensor is not None:  # or the widths of layers would be variables too
                torch._dynamo.mark_static(tensor)

    @torch.no_grad()
    def forward(
        self, ends: Incidence, geometry: Tensor, envelope: Tensor, additions: list[Tensor]
    ) -> tuple[Tensor, Tape]:
        """The atoms' last features. They start at zero, and get an addition before each round."""
        links, encoded = self._on_edges(ends, encode, self._encoder, self._from_geometry(geometry))
        nodes, tape = torch.zeros_like(additions[0]), Tape(ends, encoded, [])
        for weights, addition in zip(self._rounds, additions, strict=True):
            nodes = nodes + addition
            inputs = weights.to_edges(nodes) if weights.to_edges else nodes, links, envelope
            sums, messages = self._on_edges(ends, send, weights.edges, ends, *inputs)
            update = weights.atoms.forward(weights.from_edges(torch.cat([nodes, sums], dim=1)))
            nodes = nodes.addcmul(update.unit(), weights.atoms.gain)
            tape.rounds.append((messages, update))
        return nodes, tape

    @torch.no_grad()
    def backward(self, of_nodes: Tensor, tape: Tape) -> tuple[Tensor, Tensor]:
        """Carry the slope of the last features back to the geometry and the envelope."""
        width, ends = of_nodes.shape[1], tape.ends
        of_links, of_envelope = torch.zeros_like(tape.encoded.last), of_nodes.new_zeros(())
        for weights in reversed(self._rounds):
            messages, update = tape.rounds.pop()
            hidden = weights.atoms.backward(of_nodes * weights.atoms.gain, update)
            own, of_sums = (hidden @ weights.from_edges.backward).split([width, 2 * width], 1)
            inputs = messages, of_sums.to(of_links.dtype).contiguous(), of_links
            hidden, opening = self._on_edges(ends, send_back, weights.edges, ends, *inputs)
            of_envelope = of_envelope + opening
            if tape.rounds:  # the first features do not depend on the geometry
                of_nodes = of_nodes + own + weights.to_ends(ends, hidden)
        hidden = self._on_edges(ends, encode_back, self._encoder, tape.encoded, of_links)
        return _unrounded_product(hidden, self._to_geometry), of_envelope

    def _on_edges(self, ends: Incidence, function: Callable[..., Any], *inputs: object) -> Any:
        # Sizes 0 and 1 would each be compiled anew, and so would those beyond 32-bit indices.
        if self._compiled and 1 < len(ends.both) < 2**21 and len(ends.starts) > 2:
            function = self._compiled[function]
        with allowing_tf32(self._products is Products.TF32):
            return function(*inputs)
