//! kured's DaemonSet, whose settings are the flags and the environment of its container.

use anyhow::{Context, Result, bail, ensure};
use noderepair_api::{Day, Duration, Time, Window, keys};
use noderepair_fleet::window::{self, State};
use serde_json::{Map, Value, json};

use super::{Import, Settings};

const DAY: i64 = 24 * 60;

/// The flags that need no value.
const SWITCHES: [&str; 4] = [
    "force-reboot",
    "annotate-nodes",
    "alert-firing-only",
    "alert-filter-match-only",
];

/// How kured goes about its work, which the operator does in its own way.
const MECHANICS: [&str; 9] = [
    "node-id",
    "ds-name",
    "ds-namespace",
    "lock-annotation",
    "log-format",
    "metrics-host",
    "metrics-port",
    "reboot-method",
    "annotate-nodes",
];

/// What to do about the flags that begin with these words.
const ADVICE: [(&str, &str); 7] = [
    (
        "prometheus-",
        "use a hook, as in deploy/examples/hook-alerts.yaml",
    ),
    ("alert-", "change the query of that hook"),
    (
        "notify-url",
        "put a webhook's https:// URL in a Secret, and name that in notifications",
    ),
    (
        "slack-hook-url",
        "put the URL in a Secret, and name that in notifications",
    ),
    (
        "blocking-pod-selector",
        "label such pods noderepair.dev/drain=wait",
    ),
    (
        "drain-pod-selector",
        "label the other pods noderepair.dev/drain=skip",
    ),
    (
        "reboot-sentinel",
        "have node-problem-detector set the condition RebootRequired",
    ),
];

/// Its chart names the DaemonSet after the release, and a mirror may rename the image.
pub fn is_kured(workload: &Value, container: &Value) -> bool {
    let metadata = &workload["metadata"];
    let name = metadata["name"].as_str().unwrap_or_default();
    let is_labelled = ["app.kubernetes.io/name", "app"]
        .iter()
        .any(|key| metadata["labels"][key] == "kured");
    let is_first = *container == workload["spec"]["template"]["spec"]["containers"][0];
    is_first && (is_labelled || name == "kured" || name.ends_with("-kured"))
}

pub fn container(daemon_set: &Value) -> Option<&Value> {
    let runs_it = |container: &&Value| {
        let image = container["image"]
            .as_str()
            .and_then(|it| it.rsplit('/').next());
        is_kured(daemon_set, container)
            || image.and_then(|it| it.split([':', '@']).next()) == Some("kured")
    };
    items(&daemon_set["spec"]["template"]["spec"]["containers"]).find(runs_it)
}

pub fn convert(daemon_set: &Value, import: &mut Import) -> Result<()> {
    let mut flags = flags(container(daemon_set).unwrap_or(&Value::Null), import)?;
    let mut spec = json!({
        "selector": selector(&daemon_set["spec"]["template"]["spec"])?,
        "health": {"openRepairs": false},
        "repair": {"softReboot": "Pod", "drain": {"barePods": "Evict"}},
        "maintenance": {"conditions": [{"type": keys::REBOOT_REQUIRED, "statuses": ["True"], "steps": ["Reboot"]}]},
    });
    let windows = windows(&mut flags)?;
    if !windows.is_empty() {
        spec["maintenance"]["windows"] = json!(windows);
    }
    if let Some(count) = flags.parsed::<u16>("--concurrency", "a count")? {
        spec["limits"]["maxConcurrent"]["live"] = count.max(1).into();
    }
    let (never, forces) = (Duration::seconds(0), flags.flag("--force-reboot", false)?);
    match flags.duration("--drain-timeout", never)? {
        timeout if timeout > never => {
            spec["repair"]["drain"]["timeout"] = json!(timeout);
            if forces {
                spec["repair"]["drain"]["onTimeout"] = "Force".into();
            }
        }
        _ if forces => import.omit(
            "--force-reboot",
            "set repair.drain.timeout, and onTimeout: Force",
        ),
        _ => {}
    }
    MECHANICS
        .iter()
        .for_each(|it| drop(flags.take(&format!("--{it}"))));
    // The chart gives these even when they are the defaults.
    flags.take_if("--reboot-command", |it| it.ends_with("systemctl reboot"));
    flags.take_if("--reboot-sentinel", |it| {
        it.ends_with("/reboot-required") || it.ends_with("/reboot-needed")
    });
    for flag in flags.rest() {
        match ADVICE
            .iter()
            .find(|(start, _)| flag.trim_start_matches('-').starts_with(start))
        {
            Some((_, advice)) => import.omit(&flag, advice),
            None => import.dropped.push(flag),
        }
    }
    import.note("install the chart with rebootPods.enabled and rebootRequired.enabled, and uninstall kured before the set is Active.");
    import.note("kured repairs no unhealthy node, so health.openRepairs is false. It evicts pods that have no controller, so drain.barePods is Evict.");
    import.note("a control-plane node is rebooted only once the operator has etcd's credentials.");
    import.add(
        daemon_set["metadata"]["name"].as_str().unwrap_or("kured"),
        spec,
    )
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A flag wins over its variable.
fn flags(container: &Value, import: &mut Import) -> Result<Settings> {
    let mut given = Map::new();
    let words = items(&container["command"]).chain(items(&container["args"]));
    let words: Vec<_> = words
        .map(|it| it.as_str().map_or_else(|| it.to_string(), Into::into))
        .collect();
    let is_script = |word: &String| !word.starts_with('-') && word.contains("kured ");
    ensure!(
        !words.iter().any(is_script),
        "kured is started by a shell; give its flags as args instead"
    );
    let mut words = words.iter().map(|it| it.trim());
    while let Some(word) = words.next() {
        let (flag, value) = match word.split_once('=') {
            _ if !word.starts_with("--") => continue,
            Some(pair) => pair,
            None if SWITCHES.contains(&&word[2..]) => (word, "true"),
            None => (
                word,
                words
                    .next()
                    .with_context(|| format!("{word} has no value"))?,
            ),
        };
        let earlier = given
            .get(flag)
            .and_then(Value::as_str)
            .filter(|_| flag == "--reboot-days");
        let value = earlier.map_or(value.into(), |earlier| format!("{earlier},{value}"));
        given.insert(flag.into(), value.into());
    }
    for variable in items(&container["env"]) {
        let name = variable["name"].as_str().unwrap_or_default();
        let Some(flag) = name.strip_prefix("KURED_") else {
            continue;
        };
        let flag = format!("--{}", flag.to_lowercase().replace('_', "-"));
        let value = match &variable["value"] {
            Value::Null if variable["valueFrom"].is_object() => format!("$({name})").into(),
            value => value.clone(),
        };
        given.entry(flag).or_insert(value);
    }
    if items(&container["envFrom"]).next().is_some() {
        import.omit(
            "envFrom",
            "its variables are not in the DaemonSet; check them for a window",
        );
    }
    Settings::new("", given.into())
}

/// A selector cannot name taints. Only that of the control plane has a label to go by.
fn selector(pod: &Value) -> Result<Value> {
    let affinity =
        &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let mut expressions = match Vec::from_iter(items(&affinity["nodeSelectorTerms"]))[..] {
        [] => Vec::new(),
        [term] if items(&term["matchFields"]).next().is_none() => {
            items(&term["matchExpressions"]).cloned().collect()
        }
        _ => bail!(
            "kured's node affinity is more than one label selector can say; import it without, and narrow the set by hand"
        ),
    };
    let is_tolerated = |key: &str| {
        items(&pod["tolerations"])
            .any(|it| it["key"] == key || (it["key"].is_null() && it["operator"] == "Exists"))
    };
    if !is_tolerated(super::CONTROL_PLANE) && !is_tolerated(super::MASTER) {
        expressions.push(json!({"key": super::CONTROL_PLANE, "operator": "DoesNotExist"}));
    }
    let mut selector = json!({});
    match pod["nodeSelector"].as_object().filter(|it| !it.is_empty()) {
        Some(labels) => selector["matchLabels"] = json!(labels),
        None if expressions.is_empty() => {
            expressions.push(json!({"key": keys::HOSTNAME, "operator": "Exists"}))
        }
        None => {}
    }
    if !expressions.is_empty() {
        selector["matchExpressions"] = expressions.into();
    }
    Ok(selector)
}

/// kured tests the weekday that it is now, and a window belongs to the day on which it opens. So
/// hours that cross midnight may take up to three windows.
fn windows(flags: &mut Settings) -> Result<Vec<Window>> {
    let mut days = Day::ALL.to_vec();
    if let Some(text) = flags.text("--reboot-days")? {
        let words = text.split(',').map(str::trim).filter(|it| !it.is_empty());
        let given = words.map(day).collect::<Result<Vec<_>>>()?;
        days.retain(|it| given.contains(it));
        ensure!(!days.is_empty(), "--reboot-days names no day");
    }
    let mut minutes = |flag: &str, default: &str| {
        let text = flags.text(flag)?.unwrap_or(default.into());
        minute_of_day(&text)
            .with_context(|| format!("{flag} must be a time such as 22:00 or 10pm, not {text:?}"))
    };
    let (start, end) = (
        minutes("--start-time", "0:00")? % DAY,
        minutes("--end-time", "23:59:59")?,
    );
    ensure!(
        start != end,
        "--start-time and --end-time are the same minute"
    );
    let time_zone = flags.text("--time-zone")?.unwrap_or("UTC".into());
    let window = |days: &[Day], start: i64, end: i64| Window {
        days: if days == Day::ALL {
            Vec::new()
        } else {
            days.into()
        },
        start: format!("{:02}:{:02}", start / 60, start % 60),
        duration: Duration::minutes(end - start),
        time_zone: time_zone.clone(),
    };
    if let State::Invalid(_) = window::state(&[window(&days, 0, 1)], Time::default()) {
        bail!("--time-zone must be an IANA time zone such as Europe/Berlin, not {time_zone:?}");
    }
    let allows = |day: Day, later: usize| days.contains(&Day::ALL[(day as usize + later) % 7]);
    let such =
        |test: &dyn Fn(Day) -> bool| Vec::from_iter(days.iter().copied().filter(|it| test(*it)));
    let parts = match start < end {
        true if days == Day::ALL && end - start == DAY => Vec::new(),
        true => vec![(days.clone(), start, end)],
        false => vec![
            (such(&|it| allows(it, 1)), start, end + DAY),
            (such(&|it| !allows(it, 1)), start, DAY),
            (such(&|it| !allows(it, 6)), 0, end),
        ],
    };
    let parts = parts
        .into_iter()
        .filter(|(days, start, end)| !days.is_empty() && start < end);
    Ok(parts
        .map(|(days, start, end)| window(&days, start, end))
        .collect())
}

fn day(word: &str) -> Result<Day> {
    let names = [
        "monday",
        "tuesday",
        "wednesday",
        "thursday",
        "friday",
        "saturday",
        "sunday",
    ];
    let lower = word.to_lowercase();
    let index = match lower.parse::<usize>() {
        Ok(number @ 0..7) => Some((number + 6) % 7),
        _ => names
            .iter()
            .position(|it| lower.len() >= 2 && it.starts_with(&lower)),
    };
    index
        .map(|it| Day::ALL[it])
        .with_context(|| format!("--reboot-days must list days such as sat,sun, not {word:?}"))
}

/// Rounds seconds to the nearest minute, so that 23:59:59 is midnight.
fn minute_of_day(text: &str) -> Option<i64> {
    let text = text.trim().to_lowercase();
    let half = [("am", 0), ("pm", 12)]
        .into_iter()
        .find_map(|(end, hours)| Some((text.strip_suffix(end)?, hours)));
    let numbers = half
        .map_or(&*text, |it| it.0)
        .trim()
        .split(':')
        .map(|it| it.parse::<u8>().ok().map(i64::from));
    let (hour, minute, second) = match numbers.collect::<Option<Vec<_>>>()?[..] {
        [hour] => (hour, 0, 0),
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = match half {
        Some((_, offset)) => (hour <= 12).then_some(hour % 12 + offset)?,
        None => hour,
    };
    (hour < 24 && minute < 60 && second < 60).then_some(hour * 60 + minute + second / 30)
}
