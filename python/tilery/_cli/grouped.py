from typing import Annotated

import typer

from tilery import _core
from tilery._cli import cases, groups, options, trial
from tilery._cli.device import choose_device


@options.with_choices
def grouped(
    m: cases.M,
    n: cases.N,
    k: cases.K,
    split: groups.SplitOption = groups.Split.rows,
    sizes: groups.SizesOption = None,
    count: groups.GroupsOption = None,
    skew: groups.SkewOption = None,
    typical_size: groups.TypicalSizeOption = None,
    as_list: Annotated[bool, typer.Option("--list", help="Pass each group as matrices of its own.")] = False,
    a: cases.AType = "bf16",
    b: cases.BType = None,
    zeros: cases.Zeros = False,
    conjugate_a: cases.ConjugateA = False,
    conjugate_b: cases.ConjugateB = False,
    out: groups.OutType = None,
    layout: groups.Layouts = None,
    alpha: trial.Alpha = 1.0,
    beta: trial.Beta = None,
    bias: trial.Bias = False,
    per_group: Annotated[bool, typer.Option("--per-group", help="Each has its own alpha, beta and bias.")] = False,
    activation: cases.Activation = "none",
    device: options.Device = None,
    seed: trial.Seed = 0,
    sms: options.Sms = None,
    resident_clusters: options.ResidentClusters = None,
    budget: options.Budget = None,
    as_json: options.Json = False,
    *,
    choices: _core.GemmChoices,
) -> None:
    """Run one grouped GEMM on random inputs, check it and time it. M, N and K are those of all groups together."""
    given = groups.parse_groups(m, n, k, split, sizes, count, skew)
    form = cases.Form(
        a,
        b,
        out,
        layout or given.usual_layout,
        None,
        activation,
        zeros,
        conjugate_a=conjugate_a,
        conjugate_b=conjugate_b,
    )
    with groups.in_its_own_name():
        whole = form.case(given.m, given.n, given.k, choices, alpha=alpha, beta=beta, bias=bias, seed=seed)
    case = given.listed_case(whole, per_group, typical_size) if as_list else given.case(whole, per_group, typical_size)
    place = choose_device(device, input_seed=seed, sms=sms, resident_clusters=resident_clusters, budget=budget)
    heading = {"grouped": form.title(given.m, given.n, given.k), "groups": given.title() + ", as a list" * as_list}
    trial.run_and_print(case, place, heading, form.real_products * given.flops, as_json)
