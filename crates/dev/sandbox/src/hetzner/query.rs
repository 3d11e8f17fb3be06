//! Filtering, sorting and paging of lists.

use std::cmp::Ordering;

use http::StatusCode;
use serde_json::{Value, json};

use super::reply::{Refusal, Reply};

const DEFAULT_PAGE_SIZE: usize = 25;

/// A decoded query string, in which a key may repeat.
pub struct Query {
    pub pairs: Vec<(String, String)>,
    pub max_page_size: usize,
}

impl Query {
    /// Answers with the requested page of `items`, under the key `collection`.
    pub fn list(&self, collection: &str, items: impl Iterator<Item = Value>) -> Reply {
        let mut items: Vec<_> = items.filter(|item| self.admits(item)).collect();
        for order in self.values("sort").rev() {
            let (field, direction) = order.split_once(':').unwrap_or((order, "asc"));
            let fields = [
                "id", "name", "created", "command", "status", "started", "finished",
            ];
            match direction {
                "asc" if fields.contains(&field) => {
                    items.sort_by(|a, b| compare(&a[field], &b[field]))
                }
                "desc" if fields.contains(&field) => {
                    items.sort_by(|a, b| compare(&b[field], &a[field]))
                }
                _ => return Err(Refusal::invalid("sort", "unknown sort order")),
            }
        }
        let page = self.positive("page", 1)?;
        let size = self
            .positive("per_page", DEFAULT_PAGE_SIZE)?
            .min(self.max_page_size);
        let last_page = items.len().div_ceil(size).max(1);
        let pagination = json!({
            "page": page,
            "per_page": size,
            "previous_page": (page > 1).then(|| page - 1),
            "next_page": (page < last_page).then(|| page + 1),
            "last_page": last_page,
            "total_entries": items.len(),
        });
        let items = items.chunks(size).nth(page - 1).unwrap_or_default();
        Ok((
            StatusCode::OK,
            json!({collection: items, "meta": {"pagination": pagination}}),
        ))
    }

    fn values(&self, key: &str) -> impl DoubleEndedIterator<Item = &str> {
        self.pairs
            .iter()
            .filter(move |(it, _)| it == key)
            .map(|(_, value)| value.as_str())
    }

    fn positive(&self, key: &str, default: usize) -> Result<usize, Refusal> {
        match self.values(key).next().map(str::parse) {
            None => Ok(default),
            Some(Ok(number @ 1..)) => Ok(number),
            Some(_) => Err(Refusal::invalid(key, "must be a positive integer")),
        }
    }

    fn admits(&self, item: &Value) -> bool {
        let any_of =
            |key| self.values(key).next().is_none() || self.values(key).any(|it| item[key] == it);
        any_of("name")
            && any_of("status")
            && self
                .values("label_selector")
                .all(|selector| selects(selector, &item["labels"]))
    }
}

fn compare(a: &Value, b: &Value) -> Ordering {
    (a.as_u64(), a.as_str()).cmp(&(b.as_u64(), b.as_str()))
}

fn selects(selector: &str, labels: &Value) -> bool {
    let mut in_parentheses = false;
    let requirements = selector.split(|character| {
        in_parentheses = character == '(' || (in_parentheses && character != ')');
        character == ',' && !in_parentheses
    });
    requirements
        .map(str::trim)
        .filter(|it| !it.is_empty())
        .all(|it| meets(it, labels))
}

fn meets(requirement: &str, labels: &Value) -> bool {
    let operators = [
        (" notin ", false),
        (" in ", true),
        ("!=", false),
        ("==", true),
        ("=", true),
    ];
    for (operator, wanted) in operators {
        if let Some((key, values)) = requirement.split_once(operator) {
            let mut values = values.trim().trim_matches(['(', ')']).split(',');
            return values.any(|value| labels[key.trim()] == value.trim()) == wanted;
        }
    }
    match requirement.strip_prefix('!') {
        Some(key) => labels[key].is_null(),
        None => !labels[requirement].is_null(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_selectors_follow_the_documented_grammar() {
        let labels = json!({"env": "prod", "tier": "web"});
        for selector in [
            "",
            "env",
            "!zone",
            "env=prod,tier==web",
            "env!=dev",
            "env in (dev,prod),tier",
        ] {
            assert!(selects(selector, &labels), "{selector}");
        }
        for selector in ["zone", "!env", "env=prod,tier=db", "env notin (dev,prod)"] {
            assert!(!selects(selector, &labels), "{selector}");
        }
    }
}
