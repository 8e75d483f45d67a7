"""What the whole words of a metric's name tell of it: which way is better, and its range."""

import re

from lmexp.errors import LmexpError


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


LOWER_IS_BETTER = word_set(
    "loss logloss nll xent perplexity ppl bpb bpc error err mse rmse mae mape wer cer fid regret"
)
# These lie between 0 and 1, or between 0 and 100 if they are written as percentages.
SHARES = word_set("accuracy acc f1 auc auroc auprc precision recall iou miou dice bleu rouge ndcg")
ERROR_RATES = word_set("error err wer cer regret")  # unlike a loss, these can really reach 0
SAME_SCALE = 4  # two scores in one unit are seldom further apart than this factor
HIGHER_IS_BETTER = SHARES | word_set("reward r2 psnr ssim")
# Beside one of these, the usual direction may not hold: neg_loss, accuracy_drop, reward_std.
MODIFIERS = word_set(
    "neg negative negated minus inv inverse drop gap delta diff difference change gain reduction "
    "improvement decrease degradation std sd stdev stderr sem var variance ci rank to until "
    "time step steps epoch epochs"
)
# Lightning adds these to a metric's name, where they say when it was taken: val_loss_epoch.
_WHEN_TAKEN = ("step", "epoch")

_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")
_NUMBERED = re.compile(r"(acc|loss|rouge|bleu)\d+")


def words_of(name: str) -> list[str]:
    """Split a name into lower-case words: `val/acc5` and `valLoss` have two words each."""
    spaced = _CAMEL_HUMP.sub(" ", name)
    words = re.findall(r"[^\W_]+", spaced.lower())
    return [_NUMBERED.sub(r"\1", word) for word in words]


def _telling_words(name: str) -> set[str]:
    """Return the name's words, or none if one of them may turn its meaning round."""
    words = words_of(name)
    if words and words[-1] in _WHEN_TAKEN and "best" not in words:
        words = words[:-1]
    if name.startswith(("-", "1-")) or MODIFIERS.intersection(words):
        return set()
    return set(words)


def direction_of(name: str) -> bool | None:
    """Say whether higher is better, or return None if the name does not tell."""
    words = _telling_words(name)
    says_higher = bool(words & HIGHER_IS_BETTER)
    says_lower = bool(words & LOWER_IS_BETTER)
    if says_higher == says_lower:
        return None
    return says_higher


def is_share(name: str) -> bool:
    """Say whether the name is that of an accuracy or the like, whose range has two ends."""
    return bool(direction_of(name)) and bool(_telling_words(name) & SHARES)


def may_be_a_percentage(name: str) -> bool:
    return is_share(name) or not ERROR_RATES.isdisjoint(words_of(name))


def same_as_percentage(fraction: float, percentage: float) -> bool:
    """Say whether the first score, written as a percentage, would lie near the second."""
    if not 0 < fraction <= 1 < percentage <= 100:
        return False
    return percentage / SAME_SCALE < 100 * fraction < percentage * SAME_SCALE


def higher_is_better(name: str, maximize: bool | None, how_to_say: str) -> bool:
    """Take the user's word, or else the name's. `how_to_say` tells the user how to give theirs."""
    higher = direction_of(name) if maximize is None else maximize
    if higher is None:
        raise LmexpError(f"Is a higher {name} better, or a lower one? {how_to_say}")
    return higher
