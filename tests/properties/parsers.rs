//! Versions, windows and addresses, each against a plainer account of the same rule.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use jiff::{Timestamp, tz::TimeZone};
use nodemend::model::time::Period;
use nodemend::plan::version::{Support, support};
use nodemend::policy::Policy;
use nodemend::signals::intake::host_of;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use regex::Regex;

use crate::cases;

const TAILS: &[&str] = &["", "-30.0.12.3", "-CCE21.11.1.B007", "+k3s1"];
const DAYS: [&str; 7] = ["Mon", "tue", "Wednesday", "THU", "Fri", "Sat", "Sun"];
const ZONES: &[&str] = &["UTC", "Europe/Berlin", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe"];

/// The least versions on CCE that the docs promise, as minor version, patch and revision.
static DOCUMENTED: LazyLock<Vec<[i32; 3]>> = LazyLock::new(|| {
    let page = std::fs::read_to_string("docs/policy.md").unwrap();
    let version = Regex::new(r"v1\.(\d+)\.(\d+)-r(\d+)").unwrap();
    version.captures_iter(&page).map(|found| found.extract().1.map(|number| number.parse().unwrap())).collect()
});

/// A quarter of an hour, as the minute of the day. Clocks change between 01:00 and 04:00, where a time of day may not
/// exist or may come twice, so those are left out.
fn time_of_day() -> impl Strategy<Value = i32> {
    (16..100).prop_map(|quarter| quarter * 15 % 1440)
}

/// Half of its segments are zero, so that there are runs to shorten. The first is not, so it maps no IPv4 address.
fn ipv6() -> impl Strategy<Value = Ipv6Addr> {
    (1..=u16::MAX, prop::array::uniform8(prop_oneof![Just(0), 1..=u16::MAX])).prop_map(|(first, mut segments)| {
        segments[0] = first;
        segments.into()
    })
}

proptest! {
    #![proptest_config(cases(5000))]

    #[test]
    fn a_cce_version_is_supported_from_the_one_that_the_docs_name(
        [minor, patch, revision] in select(DOCUMENTED.clone()),
        patch_step in -1..=1_i32,
        revision_step in prop_oneof![-1..=1_i32, -100..=100_i32],
        tail in select(TAILS),
    ) {
        let tried = ((patch + patch_step).max(0), (revision + revision_step).max(0));
        let least = format!("v1.{minor}.{patch}-r{revision}");
        let want = if tried < (patch, revision) { Support::TooOld(least) } else { Support::Supported };
        prop_assert_eq!(support(&format!("v1.{minor}.{}-r{}{tail}", tried.0, tried.1)), want);
    }

    #[test]
    fn any_other_version_is_supported_from_1_30_whatever_follows_its_numbers(
        minor in 26..45,
        patch in 0..20,
        middle in select(&["", "-eks-1552ad0", "-rc.1", "-r0", "-r130"][..]),
        tail in select(TAILS),
    ) {
        prop_assume!(!["-r0", "-r130"].contains(&middle) || DOCUMENTED.iter().all(|least| least[0] != minor));
        let verdict = support(&format!("v1.{minor}.{patch}{middle}{tail}"));
        prop_assert_ne!(&verdict, &Support::Unknown);
        prop_assert_eq!(verdict == Support::Supported, minor >= 30);
    }

    #[test]
    fn text_without_three_numbers_is_no_version(noise in "[-v+r9é ]{0,6}\\.?[-v+r9é ]{0,6}") {
        prop_assert_eq!(support(&noise), Support::Unknown);
    }

    #[test]
    fn every_spelling_of_an_address_is_one_host_and_no_other_address_is(
        v4 in any::<u32>().prop_map(Ipv4Addr::from),
        v6 in ipv6(),
        port in any::<u16>(),
    ) {
        let long = v6.segments().map(|segment| format!("{segment:04X}")).join(":");
        let name = format!("node-{port}.Example");
        for (host, spellings) in [
            (
                v4.to_string(),
                [format!(" {v4}"), format!("{v4}:{port}"), format!("::ffff:{v4}"), format!("[::FFFF:{v4}]:{port}")],
            ),
            (v6.to_string(), [long.clone(), format!("[{long}]:{port}"), format!("[{v6}]"), v6.to_string()]),
            (
                name.to_lowercase(),
                [name.clone(), format!("{name}."), format!("{name}:{port}"), format!("{name}.:{port}")],
            ),
        ] {
            for spelling in spellings {
                prop_assert_eq!(host_of(&spelling), host.as_str(), "{}", spelling);
            }
        }
    }
}

proptest! {
    #![proptest_config(cases(400))]

    #[test]
    fn a_window_opens_at_the_first_minute_that_the_wall_clock_says(
        zone in select(ZONES),
        days in subsequence(Vec::from_iter(0..7_usize), 0..=4),
        from in time_of_day(),
        to in time_of_day(),
        quarters in 0..4000_u64,
    ) {
        let names: Vec<_> = days.iter().map(|day| DAYS[*day]).collect();
        let [opens, closes] = [from, to].map(|at| format!("'{:02}:{:02}'", at / 60, at % 60));
        let text = format!("reboot: {{windows: [{{days: {names:?}, from: {opens}, to: {closes}, zone: {zone}}}]}}");
        let zone = TimeZone::get(zone).unwrap();
        let is_open = |at: &Timestamp| {
            let local = zone.to_datetime(*at);
            let minute = i32::from(local.hour()) * 60 + i32::from(local.minute());
            let day = local.weekday().to_monday_zero_offset() as usize;
            let on = |day| days.is_empty() || days.contains(&day);
            if from < to {
                on(day) && (from..to).contains(&minute)
            } else {
                on(day) && minute >= from || on((day + 6) % 7) && minute < to
            }
        };
        // This lies between early March and the middle of April 2027, when three of the zones change their clocks.
        let now = Timestamp::constant(1_804_320_000, 0) + Period::minutes(15 * quarters);
        let first = (0..).map(|step| now + Period::minutes(15 * step)).find(is_open);
        let policy = Policy::parse(text.as_bytes()).unwrap();
        prop_assert_eq!(policy.base.reboot.windows[0].next_open(now), first, "{} at {}", text, now);
    }
}
