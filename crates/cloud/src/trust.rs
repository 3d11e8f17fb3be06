//! Which servers a provider's client believes.

use reqwest::Certificate;

/// Whose certificates a client accepts.
#[derive(Clone)]
pub(crate) enum Trust {
    System,
    Only(Vec<Certificate>),
    /// No verification at all, for a user who has asked for that.
    Anyone,
}

impl Trust {
    /// `None` unless the bundle holds a certificate.
    pub fn only(pem: &[u8]) -> Option<Self> {
        let authorities = Certificate::from_pem_bundle(pem).ok()?;
        (!authorities.is_empty()).then_some(Self::Only(authorities))
    }
}
