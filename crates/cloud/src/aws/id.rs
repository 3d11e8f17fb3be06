//! An EC2 instance's providerID.

/// The zone, which may be empty, and the instance ID.
pub fn parse_provider_id(provider_id: &str) -> Option<(&str, &str)> {
    let path = provider_id.strip_prefix("aws:///")?;
    let (zone, id) = path.split_once('/').unwrap_or(("", path));
    let digits = id.strip_prefix("i-")?;
    let is_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    (matches!(digits.len(), 8 | 17) && digits.bytes().all(is_hex)).then_some((zone, id))
}

pub fn provider_id(zone: &str, instance_id: &str) -> String {
    format!("aws:///{zone}/{instance_id}")
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, mutated};

    use super::*;

    #[test]
    fn a_provider_id_yields_a_plain_instance_id_or_none() {
        let valid = ["aws:///eu-west-1a/i-0123456789abcdef0", "aws:///i-01234567"];
        check(mutated(&valid), |text| {
            if let Some((zone, id)) = parse_provider_id(&text) {
                assert!(text.ends_with(id) && u128::from_str_radix(&id[2..], 16).is_ok());
                assert_eq!(parse_provider_id(&provider_id(zone, id)), Some((zone, id)));
            }
        });
    }
}
