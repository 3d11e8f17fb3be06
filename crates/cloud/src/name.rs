//! Whether a Node could be called after a machine.

/// What is left of a name in every host name made from it: the first label, in lower case, with
/// hyphens where a host name allows nothing else.
pub(crate) fn stem(name: &str) -> String {
    let label = name.split('.').next().unwrap_or_default();
    label.to_ascii_lowercase().replace(['_', ' '], "-")
}

pub(crate) fn could_be(node_name: &str, machine_name: &str) -> bool {
    let node = stem(node_name);
    !node.is_empty() && node == stem(machine_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_domains_do_not_count() {
        for machine in ["Web-1", "web-1.example.com", "WEB_1"] {
            assert!(could_be("web-1", machine) && could_be("web-1.novalocal", machine));
        }
        for machine in ["web-10", "web", "a.web-1", ""] {
            assert!(!could_be("web-1", machine), "{machine}");
        }
        assert!(!could_be("", ""));
    }
}
