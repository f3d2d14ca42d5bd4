from tilery._cli import options, trial
from tilery._cli.attention_call import Call, with_call
from tilery._cli.device import choose_device


@with_call
def attention(
    device: options.Device = None,
    seed: trial.Seed = 0,
    sms: options.Sms = None,
    resident_clusters: options.ResidentClusters = None,
    budget: options.Budget = None,
    as_json: options.Json = False,
    *,
    call: Call,
) -> None:
    """Run attention on random inputs, check it and time it."""
    place = choose_device(device, input_seed=seed, sms=sms, resident_clusters=resident_clusters, budget=budget)
    trial.run_and_print(call.case(seed), place, call.heading(), call.flops, as_json, call.kv_bytes)
