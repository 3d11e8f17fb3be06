//! One suite for every provider, on emulators and with no Kubernetes.
//!
//! To add a provider, write a module that implements [`fixture::Fixture`] and calls
//! `conformance!` on it, as `hetzner.rs` does. Its kind decides which calls are tried.

/// Declares the suite's tests for a fixture.
macro_rules! conformance {
    ($fixture:ty) => {
        conformance!($fixture:
            a_repeated_call_leaves_what_one_call_leaves,
            a_lost_reply_is_never_taken_for_a_refusal,
            throttling_is_reported_as_such,
            a_garbled_reply_is_no_answer,
            an_oversized_reply_is_no_answer,
            an_error_that_echoes_credentials_does_not_show_them,
            a_damaged_reply_never_panics_and_its_words_stay_text,
            a_reply_that_echoes_secrets_does_not_show_them,
            a_malformed_id_or_label_reaches_no_machine,
            expired_tokens_are_renewed_and_revoked_credentials_are_reported,
            a_missing_machine_is_told_from_a_failure,
            lists_go_past_their_first_page,
            a_name_finds_only_its_own_machine,
            a_launch_is_told_when_a_deletion_makes_room,
            a_failing_provider_is_left_alone,
            failing_launches_are_held_back_and_hold_up_no_fence
        );
    };
    ($fixture:ty: $($case:ident),+) => {
        $(
            #[tokio::test]
            async fn $case() -> anyhow::Result<()> {
                crate::cases::$case::<$fixture>().await
            }
        )+
    };
}

mod cases;
mod fixture;
mod forgery;
mod trial;

mod aws;
mod cluster_api;
mod fence_agent;
mod hetzner;
mod openstack;
mod proxmox;
mod redfish;
mod webhook;

/// One test for all providers, since the clock must move on.
#[tokio::test]
async fn a_restart_does_not_make_a_machine_younger() -> anyhow::Result<()> {
    use cases::keeps_its_age_through_a_restart as case;

    tokio::try_join!(
        case::<noderepair_sandbox::Aws>(),
        case::<hetzner::Hetzner>(),
        case::<openstack::Project<{ openstack::NOVA }>>(),
        case::<webhook::Service>(),
    )
    .map(drop)
}

/// One test for all providers, so that their time-outs pass side by side.
#[tokio::test]
async fn a_reply_that_is_slow_or_endless_is_given_up() -> anyhow::Result<()> {
    use cases::gives_up_on_a_slow_or_endless_reply as case;

    tokio::try_join!(
        case::<noderepair_sandbox::Aws>(),
        case::<hetzner::Hetzner>(),
        case::<openstack::Project<{ openstack::NOVA }>>(),
        case::<proxmox::Cluster>(),
        case::<redfish::Chassis>(),
        case::<webhook::Service>(),
    )
    .map(drop)
}

#[tokio::test]
async fn a_console_log_is_read_where_the_provider_keeps_one() -> anyhow::Result<()> {
    use cases::reads_a_console_log as case;
    tokio::try_join!(
        case::<noderepair_sandbox::Aws>(true),
        case::<hetzner::Hetzner>(false),
        case::<openstack::Project<{ openstack::NOVA }>>(true),
        case::<redfish::Chassis>(true)
    )
    .map(drop)
}
