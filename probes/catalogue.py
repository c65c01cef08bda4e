"""Every built-in probe, with its metrics. Reports read those, so this module imports no torch.

Probes that emit the same metric share its declaration, which then lists the controls of them all.
"""

from ..core.plugins.registry import Registry
from ..core.records.measures import QUERY_CONTROLS, TOP_K, Metric, Uses

PROBES = Registry("probe", "reachlens.probes", adapter=".function_probe:kind_of")
DECLARED: dict[str, tuple[Metric, ...]] = {}

OUTPUTS, INTERNALS, LABELS, HIDDEN = Uses.OUTPUTS, Uses.INTERNALS, Uses.HELDOUT_LABELS, Uses.HIDDEN_VARIABLES
SCORED = OUTPUTS | LABELS
READ = INTERNALS | LABELS
DECODED = READ | HIDDEN
EDITED = DECODED | OUTPUTS
DIFFERENTIATED = INTERNALS | OUTPUTS

# Controls.
_SHORTCUTS = ("floor", "repeated-token", "order-blind", "comparisons", "unchanged-rule")
_RETRIEVAL = (*QUERY_CONTROLS, "data-only")
_GRID = ("wrong-context", "random")
_LINEAR = ("one-hot", "permuted-labels", "control-grammar")
_ERASED = ("random-subspace", "permuted-labels")
_STEERED = ("positive", "random-direction", "wrong-constituent", "whole-site")
_PATCHED = ("unrelated-source", "irrelevant-change")
_SWAPPED = ("random-direction", "wrong-symbol", "real-swap")
_UNSEEN = ("one-hot", "outside")

_TARGETS = (
    Metric("distance", "distance to the true class's centroid", "spreads", None, READ, QUERY_CONTROLS),
    Metric("target_margin", "target margin", "spreads", 0, READ, QUERY_CONTROLS),
    Metric("target_accuracy", "accuracy of the nearest centroid", "share", "floor", READ, QUERY_CONTROLS),
)
_LINEAR_PROBE = (
    Metric("probe_accuracy", "accuracy of a linear probe", "share", None, DECODED, (*_LINEAR, "exact")),
    Metric("converged", "whether the linear probe's fit converged", "0 or 1", None, INTERNALS | HIDDEN, _LINEAR),
)
_VARIANCE = Metric("variance", "variance of the activations", "activation²", 0, INTERNALS)
_PAIRS = Metric("pairs", "pairs that differ in the variable alone", "pairs", None, LABELS | HIDDEN)
_LENS = (
    Metric("lens_accuracy", "accuracy of the logit lens", "share", "floor", READ | OUTPUTS, QUERY_CONTROLS),
    Metric("lens_margin", "margin of the logit lens", "logits", 0, READ | OUTPUTS, QUERY_CONTROLS),
)

PROBES.add("behaviour", ".behaviour:Behaviour", "Accuracy, loss and logit margin (always measured)")
DECLARED["behaviour"] = (
    Metric("train_accuracy", "training accuracy", "share", "floor", OUTPUTS),
    Metric("train_loss", "training loss", "nats", None, OUTPUTS),
    Metric("validation_loss", "validation loss", "nats", None, SCORED),
    Metric("heldout_accuracy", "held-out accuracy", "share", "floor", SCORED, QUERY_CONTROLS),
    Metric("heldout_loss", "held-out loss", "nats", None, SCORED, QUERY_CONTROLS),
    Metric("logit_margin", "logit margin", "logits", 0, SCORED, QUERY_CONTROLS),
    Metric("answer_rank", "mean rank of the answer among the logits", "rank", None, SCORED),
    *(Metric(f"top{k}_accuracy", f"top-{k} accuracy", "share", None, SCORED) for k in TOP_K),
    Metric("train_sequence_loss", "training loss over all scored positions", "nats", None, OUTPUTS),
    Metric("heldout_sequence_loss", "held-out loss over all scored positions", "nats", None, SCORED),
    Metric("answer_accuracy", "held-out accuracy of the k-th scored position", "share", None, SCORED),
)

PROBES.add("reachability", ".reach.reachability:Reachability", "Target and retrieval margins, and separation")
DECLARED["reachability"] = (
    *_TARGETS,
    Metric("retrieval_margin", "retrieval margin", "vote share", 0, READ, _RETRIEVAL),
    Metric("retrieval_accuracy", "accuracy of retrieval", "share", "floor", READ, _RETRIEVAL),
    Metric("leave_one_out_accuracy", "leave-one-out accuracy of retrieval", "share", "floor", INTERNALS),
    Metric("temperature", "temperature of retrieval", "cosine", None, INTERNALS),
    Metric("separation", "separation of symbols by hidden value", "ratio", 0, INTERNALS | HIDDEN),
)

PROBES.add("targets", ".reach.reachability:Targets", "The target margin alone, for any task")
DECLARED["targets"] = _TARGETS

PROBES.add("subtasks", ".subtasks:Subtasks", "Accuracy, shortcuts and target margins of each subtask, for stages")
DECLARED["subtasks"] = (
    Metric("subtask_train_accuracy", "a subtask's training accuracy", "share", None, OUTPUTS),
    Metric("subtask_accuracy", "a subtask's held-out accuracy", "share", None, SCORED),
    Metric("subtask_logit_margin", "a subtask's logit margin", "logits", 0, SCORED),
    Metric("subtask_target_accuracy", "a subtask's accuracy of the nearest centroid", "share", None, READ),
    Metric("subtask_target_margin", "a subtask's target margin", "spreads", 0, READ),
    Metric("shortcut", "accuracy of a rule that does without the task's law", "share", None, LABELS, _SHORTCUTS),
)

PROBES.add("rounds", ".reach.rounds:Rounds", "Retrieval repeated on its own result, and whose errors the model shares")
DECLARED["rounds"] = (
    Metric("round_accuracy", "accuracy of a round of retrieval", "share", "floor", READ, ("data-only",)),
    Metric("shared_errors", "errors with the model's wrong answer", "share", None, READ | OUTPUTS, ("data-only",)),
)

PROBES.add("support", ".reach.support:Support", "Does an example's success follow its own constituents' support?")
DECLARED["support"] = (
    Metric("group_accuracy", "held-out accuracy of a fifth, by support", "share", "floor", SCORED, ("permuted",)),
    Metric("group_support", "mean support of that fifth", "examples", None, Uses(0), ("permuted",)),
)

PROBES.add("fourier", ".directions.fourier:Fourier", "How much of the geometry of `modular` lies in a few frequencies")
DECLARED["fourier"] = (
    Metric("top_share", "variance in the strongest frequencies", "share", None, INTERNALS),
    Metric("frequencies", "frequencies that hold nine tenths of the variance", "frequencies", None, INTERNALS),
)

PROBES.add(
    "subcircuits", ".circuits.subcircuits:Subcircuits", "The three parts of an induction circuit, and their product"
)
DECLARED["subcircuits"] = (
    Metric("pointing", "pointing to the cue", "share", 0, INTERNALS),
    Metric("token_matching", "token matching", "attention logits", 0, INTERNALS),
    Metric("copying", "copying", "logits", 0, INTERNALS),
    Metric("circuit_strength", "strength of the induction circuit", "product", 0, INTERNALS),
    Metric("induction_excess", "attention to the right answer, beyond the mean answer", "share", 0, INTERNALS),
)

PROBES.add("weights", ".progress.weights:WeightSizes", "The weights' norm, distance moved, rank and concentration")
DECLARED["weights"] = (
    Metric("weight_norm", "norm of the weights", "L2 norm", None, INTERNALS),
    Metric("weight_distance", "distance moved by the weights", "L2 norm", 0, INTERNALS),
    Metric("mean_stable_rank", "mean stable rank of the matrices", "dimensions", None, INTERNALS),
    Metric("tensor_norm", "norm of a tensor", "L2 norm", None, INTERNALS),
    Metric("tensor_distance", "distance moved by a tensor", "L2 norm", 0, INTERNALS),
    Metric("stable_rank", "stable rank of a matrix", "dimensions", None, INTERNALS),
    Metric("column_concentration", "concentration of a matrix", "0 (even) to 1 (one column)", None, INTERNALS),
    Metric("neuron_concentration", "best neuron's concentration", "0 (even) to 1 (one input)", None, INTERNALS),
    Metric("layer_concentration", "first layer's concentration", "0 (even) to 1 (one input)", None, INTERNALS),
    Metric("neuron_relevant_share", "best neuron's relevant share", "share", None, INTERNALS | HIDDEN),
    Metric("relevant_product", "best neurons' product of relevant shares", "0 to 1", None, INTERNALS | HIDDEN),
    Metric("layer_relevant_share", "first layer's relevant share", "share", None, INTERNALS | HIDDEN),
)

PROBES.add("spectrum", ".progress.spectrum:Spectrum", "The activations' effective rank, and their CKA with the first")
DECLARED["spectrum"] = (
    Metric("effective_rank", "effective rank", "dimensions", None, INTERNALS),
    Metric("spectral_entropy", "spectral entropy", "0 (one direction) to 1 (even)", None, INTERNALS),
    Metric("cka", "CKA with the first checkpoint", "0 (unrelated) to 1 (alike)", 1, INTERNALS),
)

PROBES.add("gradients", ".progress.gradients:Gradients", "The gradient beside its noise, and the loss's sharpness")
DECLARED["gradients"] = (
    Metric("gradient_norm", "norm of the mean gradient", "L2 norm", None, DIFFERENTIATED),
    Metric("gradient_noise", "noise of the mean gradient", "L2 norm", None, DIFFERENTIATED),
    Metric("gradient_ratio", "mean gradient over its noise", "ratio", 1, DIFFERENTIATED),
    Metric("gradient_agreement", "agreement of two halves' gradients", "cosine", 0, DIFFERENTIATED),
    Metric("sharpness", "sharpness", "top eigenvalue", None, DIFFERENTIATED),
)

PROBES.add("llc", ".progress.llc:LearningCoefficient", "The local learning coefficient, from a short SGLD chain")
DECLARED["llc"] = (Metric("llc", "local learning coefficient", "directions / 2", None, DIFFERENTIATED),)

PROBES.add("proof", ".reach.proof:Proof", "The error of snapping to a grid, beside its bound")
DECLARED["proof"] = (
    Metric("bound", "bound on the error of snapping to the grid", "distance", None, Uses(0)),
    Metric("mean_error", "mean error of snapping to the grid", "distance", None, HIDDEN, _GRID),
    Metric("max_error", "largest error of snapping to the grid", "distance", None, HIDDEN, _GRID),
    Metric("error_deviation", "standard deviation of that error", "distance", None, HIDDEN, _GRID),
    Metric("solved", "queries within the tolerance", "share", None, HIDDEN, _GRID),
)

PROBES.add(
    "directions", ".directions.decoding:Directions", "Linear probes, subspace ranks and angles, additivity, logit lens"
)
DECLARED["directions"] = (
    *_LINEAR_PROBE,
    _VARIANCE,
    Metric("selectivity", "probe accuracy above its control task's", "share", 0, DECODED, ("one-hot",)),
    Metric("probe_rank", "rank of a linear probe's weights", "dimensions", None, INTERNALS | HIDDEN),
    Metric("subspace_rank", "rank of a variable's own effect", "dimensions", 0, INTERNALS),
    Metric("smallest_angle", "smallest angle of two subspaces", "degrees", None, INTERNALS, ("random-subspace",)),
    Metric("mean_angle", "mean angle of two subspaces", "degrees", None, INTERNALS, ("random-subspace",)),
    Metric("additivity", "variance explained by one vector per variable", "share", None, INTERNALS, ("shuffled",)),
    *_LENS,
)

PROBES.add("erasure", ".interventions.erasure:Erasure", "Does the model use a variable? LEACE beside a random subspace")
DECLARED["erasure"] = (
    _VARIANCE,
    Metric("unedited_accuracy", "held-out accuracy before erasure", "share", "floor", SCORED),
    Metric("accuracy_drop", "accuracy lost by erasure", "share", 0, EDITED, _ERASED),
    Metric("erased_rank", "rank of what was erased", "dimensions", 0, INTERNALS | HIDDEN, _ERASED),
    Metric("erased_variance", "variance that was erased", "activation²", 0, INTERNALS | HIDDEN, _ERASED),
)

PROBES.add(
    "steering", ".interventions.steering:Steering", "Mean-difference vectors by dose, and learned subspaces by rank"
)
DECLARED["steering"] = (
    _PAIRS,
    Metric("values", "different values of the variable", "values", None, HIDDEN),
    Metric("success", "edits that give the source's answer", "share", None, EDITED, (*_STEERED, "arbitrary-target")),
    Metric("transfer", "success from a donor with only the variable", "share", None, EDITED, ("arbitrary-target",)),
    Metric("logit_margin_change", "change of the logit margin", "logits", 0, EDITED, _STEERED),
    Metric("target_margin_change", "change of the target margin", "spreads", 0, EDITED, _STEERED),
    Metric("retrieval_margin_change", "change of the retrieval margin", "vote share", 0, EDITED, _STEERED),
)

PROBES.add("patching", ".interventions.patching:Patching", "Patching a variable by layer, position, role and head")
DECLARED["patching"] = (
    _PAIRS,
    Metric("logit_gap", "logit difference between source and base", "logits", 0, SCORED | HIDDEN),
    Metric("recovery", "logit difference recovered", "ratio", 0, EDITED, _PATCHED),
    Metric("source_accuracy", "patches that give the source's answer", "share", None, EDITED, _PATCHED),
)

PROBES.add("ancestors", ".trees.ancestors:Ancestors", "Linear probes for every ancestor in a tree, and swaps of them")
DECLARED["ancestors"] = (
    *_LINEAR_PROBE,
    Metric("best_accuracy", "probe accuracy at the best place", "share", None, DECODED, (*_UNSEEN, "control-grammar")),
    Metric("unseen_probe_accuracy", "probe accuracy on unseen expansions", "share", None, DECODED, ("one-hot",)),
    Metric("unseen_converged", "whether that probe's fit converged", "0 or 1", None, INTERNALS | HIDDEN, ("one-hot",)),
    Metric("unseen_best_accuracy", "best probe accuracy on unseen expansions", "share", None, DECODED, _UNSEEN),
    Metric("swap_pairs", "pairs of sentences for the swap", "pairs", None, HIDDEN),
    Metric("posterior_gap", "distance between a pair's exact posteriors", "total variation", 0, HIDDEN),
    Metric("posterior_shift", "part of that distance that a swap gains", "ratio", 0, EDITED, _SWAPPED),
)

PROBES.add("invariance", ".trees.invariance:Invariance", "Sensitivity to a subtree redrawn under the same symbol")
DECLARED["invariance"] = (
    Metric("sensitivity", "sensitivity to a subtree redrawn under its symbol", "ratio", 1, INTERNALS | HIDDEN),
    Metric("symbol_change", "squared change when the symbol is redrawn too", "activation²", 0, INTERNALS | HIDDEN),
)

PROBES.add(
    "attention", ".circuits.attention:Attention", "Each head's patterns, scores, and composition with the next layer"
)
DECLARED["attention"] = (
    Metric("previous_token", "previous-token score", "share of attention", None, INTERNALS, ("uniform",)),
    Metric("induction", "induction score", "share of attention", None, INTERNALS, ("uniform", "other-example")),
    Metric("attention_entropy", "entropy of attention", "nats", None, INTERNALS, ("uniform",)),
    Metric("best_previous_token", "highest previous-token score of a layer", "share of attention", None, INTERNALS),
    Metric("best_induction", "highest induction score of a layer", "share of attention", None, INTERNALS),
    *(Metric(f"{part}_composition", f"{part.upper()}-composition", "0 to 1", None, INTERNALS) for part in "qkv"),
    *(
        Metric(f"best_{part}_composition", f"highest {part.upper()}-composition of a layer", "0 to 1", None, INTERNALS)
        for part in "qkv"
    ),
    Metric("previous_token_queries", "positions that have a previous token", "share", None, Uses(0)),
    Metric("induction_queries", "positions that are scored and repeat a token", "share", None, Uses(0)),
)

PROBES.add("lens", ".circuits.lens:Lens", "The logit lens: the answer as read from each layer's stream")
DECLARED["lens"] = (
    *_LENS,
    Metric("lens_probability", "probability of a likeliest class under the lens", "probability", None, READ | OUTPUTS),
)

PROBES.add("attribution", ".circuits.attribution:Attribution", "The answer's logit, as a sum over heads and MLPs")
DECLARED["attribution"] = (
    Metric("answer_logit", "logit of the answer", "logits", None, SCORED),
    Metric("answer_margin", "margin of the answer", "logits", 0, SCORED),
    Metric("logit_attribution", "a part's share of the answer's logit", "logits", 0, READ | OUTPUTS),
    Metric("margin_attribution", "a part's share of the answer's margin", "logits", 0, READ | OUTPUTS),
    Metric("attribution_error", "largest gap between the parts' sum and the whole", "logits", 0, READ | OUTPUTS),
    Metric("key_advantage", "score of the keys attended to, above the mean key's", "nats", 0, READ | OUTPUTS),
    Metric("key_attribution", "a part's share of that advantage", "nats", 0, READ | OUTPUTS),
)

PROBES.add("ablation", ".circuits.ablation:Ablation", "What is lost without each head or MLP: zero, mean and resample")
DECLARED["ablation"] = (
    Metric("unablated_accuracy", "held-out accuracy before ablation", "share", "floor", SCORED),
    Metric("unablated_margin", "logit margin before ablation", "logits", 0, SCORED),
    Metric("accuracy_lost", "accuracy lost by ablation", "share", 0, READ | OUTPUTS),
    Metric("margin_lost", "logit margin lost by ablation", "logits", 0, READ | OUTPUTS),
)


def plugin_metric(name: str) -> Metric:
    """A plug-in's metric `NAME.KEY`, known only once it returns. A margin is measured on the query controls too."""
    return Metric(name, name.replace("_", " ").replace(".", " "), "", None, ~Uses.LATER_CHECKPOINT, QUERY_CONTROLS)
