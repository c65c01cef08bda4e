"""After which layer the answer can be read off the residual stream."""

from .. import Analysis, Band, Finding, Reason, Verdict
from ..verdicts import best_of
from ..words.numbers import Cell, TableRow, plain, share, with_interval
from ..words.sites import at_site, site_words
from ..words.tokens import class_name, token_names

MOST_TOKENS = 24  # of an example, up to its read-out


class Lens(Analysis):
    probe = "lens"

    def __post_init__(self) -> None:
        self._accuracy, margin = (
            self.rows(metric).where(control="none") for metric in ("lens_accuracy", "lens_margin")
        )
        sites = self._accuracy.distinct("site")
        for site in sites:
            own = self._accuracy.where(site=site)
            cells = {
                "untrained": Cell(own.untrained().estimate(), share),
                "accuracy": Cell(own.final().estimate(), share),
            }
            cells["margin"] = Cell(margin.where(site=site).final().estimate())
            self.tabulate("by site", {"condition": self.label, "site": site_words(site), **cells})
        self.add(self._finding(sites[:-1]))
        self._examples(sites)

    def _finding(self, earlier: list[str]) -> Finding:
        accuracies = {site: self._accuracy.where(site=site).final().per_seed() for site in earlier}
        site, estimate, verdict = best_of(accuracies, self.bar)
        claim = f"In {self.label}, the lens passes the bar before the last layer."
        summary, obstacle = "No earlier site has the last one's shape, so none can be read.", None
        if site is None:
            verdict = Verdict.VOID
        else:
            summary = f"It does best {at_site(site)}, with an accuracy of {with_interval(estimate, share)}. "
            summary += f"The bar is {share(self.bar)}."
            if verdict is not Verdict.SUPPORTED and all(self.evidence.final(run) <= run.bar for run in self.runs):
                verdict, obstacle = Verdict.INCONCLUSIVE, Reason.NO_FLIP
        name = f"lens/early/{self.label}"
        return Finding(
            name, claim, verdict, estimate, summary, headline=self.featured, obstacle=obstacle, bounds=[self.bar]
        )

    def _examples(self, sites: list[str]) -> None:
        """The first seed's likeliest classes at the last checkpoint."""
        run, rows = self.first, self.rows("lens_probability").where(run=self.first.id).final()
        arrays = {name.removeprefix("lens/"): run.arrays[name][-1] for name in run.arrays if name.startswith("lens/")}
        for example, label in enumerate(arrays.get("labels", ())):
            is_token, row = bool(arrays["labels_are_tokens"]), TableRow(condition=self.label)
            row["example"] = str(example)
            if "tokens" in arrays:
                names = token_names(run, arrays["tokens"][example, : arrays["readouts"][example] + 1])
                row["example"] = "… " * (len(names) > MOST_TOKENS) + " ".join(names[-MOST_TOKENS:])
            row["answer"] = class_name(run, label, is_token)
            for site in sites:
                likeliest = rows.where(site=site, example=example).frame.sort_values("rank").itertuples()
                cells = (f"{class_name(run, each.label, is_token)} ({plain(each.value)})" for each in likeliest)
                row[site_words(site)] = ", ".join(cells)
            self.tabulate("examples", row)

    def by_site(self) -> dict[str, Band]:
        return {site: self._accuracy.where(site=site).band() for site in self._accuracy.distinct("site")}
