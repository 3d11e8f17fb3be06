//! Go-style durations that are never negative and never overflow a timestamp.

use std::{borrow::Cow, fmt, ops::Add, str::FromStr};

use chrono::TimeDelta;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_with::SerializeDisplay;

use crate::Time;

const LONGEST: std::time::Duration = std::time::Duration::from_secs(87_600 * 3600);

#[derive(
    Clone, Copy, Default, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, Deserialize,
)]
#[serde(try_from = "String")]
pub struct Duration(TimeDelta);

impl Duration {
    pub const fn seconds(seconds: i64) -> Self {
        Self(TimeDelta::seconds(seconds))
    }

    pub const fn minutes(minutes: i64) -> Self {
        Self(TimeDelta::minutes(minutes))
    }

    pub fn to_std(self) -> std::time::Duration {
        self.0.to_std().unwrap_or_default()
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, duration: Duration) -> Time {
        self.checked_add_signed(duration.0).unwrap_or(Time::MAX_UTC)
    }
}

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid =
            || format!("{text:?} is not a duration such as 90s or 1h30m, from 0s to 87600h");
        // kube's parser reads nothing as zero, drops a sign, and does not guard against overflow.
        let plausible = text.len() <= 32
            && text.starts_with(|c: char| c.is_ascii_digit())
            && !text.contains(['-', '+'])
            && text
                .split(|c: char| !c.is_ascii_digit())
                .all(|digits| digits.len() <= 9);
        if !plausible {
            return Err(invalid());
        }
        let parsed: kube::core::Duration = text.parse().map_err(|_| invalid())?;
        let parsed = std::time::Duration::from(parsed);
        match TimeDelta::from_std(parsed) {
            // No finer than it is written, so that a stored copy equals its original.
            Ok(delta) if parsed <= LONGEST => {
                Ok(Self(TimeDelta::milliseconds(delta.num_milliseconds())))
            }
            _ => Err(invalid()),
        }
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0.num_milliseconds();
        if rest == 0 {
            return f.write_str("0s");
        }
        for (unit, size) in [("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
            if rest >= size {
                write!(f, "{}{unit}", rest / size)?;
                rest %= size;
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for Duration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 32,
            "x-kubernetes-validations": [{
                "rule": "self.matches('^(0|([0-9]{1,9}([.][0-9]{1,3})?(ms|s|m|h))+)$') && duration(self) <= duration('87600h')",
                "message": "must be a duration such as 90s or 1h30m, from 0s to 87600h",
            }],
        })
    }
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, mutated, vec};

    use super::*;

    #[test]
    fn durations_are_written_the_way_people_write_them() {
        for (text, written) in [
            ("90s", "1m30s"),
            ("1.5h", "1h30m"),
            ("0", "0s"),
            ("10m", "10m"),
            ("1500ms", "1s500ms"),
        ] {
            assert_eq!(text.parse::<Duration>().unwrap().to_string(), written);
        }
    }

    #[test]
    fn empty_negative_and_huge_durations_are_refused() {
        for text in [
            "",
            "-5m",
            "5",
            "1d",
            "5m-3s",
            "87601h",
            "99999999999999999999999h",
            " 5m",
        ] {
            assert!(text.parse::<Duration>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn whatever_is_read_is_in_range_and_survives_being_stored() {
        let valid = [
            "90s",
            "1h30m",
            "1.5ms",
            "87600h",
            "999999999h999999999.999h",
        ];
        check(mutated(&valid), |text| {
            if let Ok(duration) = text.parse::<Duration>() {
                assert!(duration.0 >= TimeDelta::zero() && duration.to_std() <= LONGEST);
                assert_eq!(duration.to_string().parse(), Ok(duration));
            }
        });
    }

    #[test]
    fn what_the_schema_admits_is_read_as_the_sum_of_its_parts() {
        let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000)];
        check(vec((0..9_999_999_i64, 0..units.len()), 1..4), |parts| {
            let (mut text, mut microseconds) = (String::new(), 0);
            for (thousandths, unit) in parts {
                let (name, size) = units[unit];
                text += &format!("{}.{:03}{name}", thousandths / 1000, thousandths % 1000);
                microseconds += thousandths * size;
            }
            let read = text.parse::<Duration>().unwrap().0.num_milliseconds();
            assert!(
                (read - microseconds / 1000).abs() <= 1,
                "{text} is {read}ms"
            );
        });
    }
}
