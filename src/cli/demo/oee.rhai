// Computes overall equipment effectiveness (OEE) when `good`, the last of a line's counters, arrives.
if trigger.name != "good" || inputs.total.value == 0 { return; }

let ideal_bottles_per_sec = 12.0;
let availability = inputs.running.value / inputs.planned.value;
let performance = inputs.total.value / (inputs.running.value * ideal_bottles_per_sec);
let first_pass = inputs.good.value.to_float() / inputs.total.value;

let percent = |ratio| (ratio * 1000.0).round() / 10.0;
#{
    line: identity.device,
    oee: percent.call(availability * performance * first_pass),
    availability: percent.call(availability),
    performance: percent.call(performance),
    quality: percent.call(first_pass),
}
