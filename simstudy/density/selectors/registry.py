"""The named bandwidth selectors, by the value of the config key `a` or `bandwidth`."""

from simstudy.density.selectors import optimal, optimal_exact, optimal_ise, plugin, rules
from simstudy.density.selectors.base import Selector

SELECTORS: dict[str, Selector] = {
    "optimal": optimal.OptimalSelector(),
    "optimal_exact": optimal_exact.OptimalExactSelector(),
    "optimal_ise": optimal_ise.OptimalIseSelector(),
    "plugin": plugin.PluginSelector(),
}
BANDWIDTH_RULES: dict[str, Selector] = {
    rule.name: rule()
    for rule in (rules.SilvermanRule, rules.NormalReferenceRule, rules.SheatherJonesRule, rules.LscvRule)
}
