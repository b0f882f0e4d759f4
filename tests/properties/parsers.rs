//! Versions, windows and addresses, each against a plainer account of the same rule.

use std::net::{Ipv4Addr, Ipv6Addr};

use jiff::{Timestamp, tz::TimeZone};
use nodemend::model::time::Period;
use nodemend::plan::version::{Support, support};
use nodemend::policy::Policy;
use nodemend::signals::intake::host_of;

use crate::for_seeds;

#[test]
fn a_version_is_judged_by_its_numbers_whatever_follows_them() {
    let least = [(30, 14, 100), (31, 14, 60), (32, 13, 30), (33, 12, 10), (34, 8, 10), (35, 5, 10), (36, 2, 0)];
    for_seeds(20_000, |rng| {
        let (minor, patch, revision) = (rng.u32(26..40), rng.u32(..20), rng.u32(..130));
        let tail = ["", "-30.0.12.3", "-CCE21.11.1.B007", "+k3s1"][rng.usize(..4)];
        let on_cce = least.iter().all(|least| least.0 != minor || (minor, patch, revision) >= *least);
        for (middle, supported) in [
            (format!("-r{revision}"), on_cce),
            ("-eks-1552ad0".into(), true),
            ("-rc.1".into(), true),
            (String::new(), true),
        ] {
            let version = format!("v1.{minor}.{patch}{middle}{tail}");
            match support(&version) {
                Support::Supported => assert!(supported && minor >= 30, "{version}"),
                Support::TooOld(_) => assert!(!supported || minor < 30, "{version}"),
                Support::Unknown => panic!("{version}"),
            }
        }
        let noise: String =
            (0..rng.usize(..12)).map(|_| ['v', '-', '+', 'r', '9', '.', 'é', ' '][rng.usize(..8)]).collect();
        assert!(noise.matches('.').count() >= 2 || support(&noise) == Support::Unknown, "{noise}");
    });
}

#[test]
fn a_window_opens_at_the_first_minute_that_the_wall_clock_says() {
    const DAYS: [&str; 7] = ["Mon", "tue", "Wednesday", "THU", "Fri", "Sat", "Sun"];
    for_seeds(400, |rng| {
        let zone =
            ["UTC", "Europe/Berlin", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe"][rng.usize(..5)];
        let days: Vec<_> = (0..7).filter(|_| rng.u8(..3) == 0).collect();
        // Clocks change between 01:00 and 04:00, where a time of day may not exist or may come twice.
        let [from, to] = [(); 2].map(|()| (rng.i32(16..100) * 15) % 1440);
        let (names, clock) =
            (days.iter().map(|day| DAYS[*day]).collect::<Vec<_>>(), |at| format!("'{:02}:{:02}'", at / 60, at % 60));
        let text = format!(
            "reboot: {{windows: [{{days: {names:?}, from: {}, to: {}, zone: {zone}}}]}}",
            clock(from),
            clock(to)
        );
        let zone = TimeZone::get(zone).unwrap();
        let is_open = |at: &Timestamp| {
            let local = zone.to_datetime(*at);
            let (minute, day) = (
                i32::from(local.hour()) * 60 + i32::from(local.minute()),
                local.weekday().to_monday_zero_offset() as usize,
            );
            let on = |day| days.is_empty() || days.contains(&day);
            if from < to {
                on(day) && (from..to).contains(&minute)
            } else {
                on(day) && minute >= from || on((day + 6) % 7) && minute < to
            }
        };
        // From early March to the middle of April 2027, when three of these zones change their clocks.
        let now = Timestamp::constant(1_804_320_000, 0) + Period::minutes(15 * rng.u64(..4000));
        let first = (0..).map(|step| now + Period::minutes(15 * step)).find(is_open);
        assert_eq!(
            Policy::parse(text.as_bytes()).unwrap().base.reboot.windows[0].next_open(now),
            first,
            "{text} at {now}"
        );
    });
}

#[test]
fn every_spelling_of_an_address_is_one_host_and_no_other_address_is() {
    for_seeds(5000, |rng| {
        let (v4, port) = (Ipv4Addr::from(rng.u32(..)), rng.u16(..));
        let v6 =
            Ipv6Addr::from(std::array::from_fn::<u16, 8, _>(
                |index| if index == 0 || rng.bool() { rng.u16(1..) } else { 0 },
            ));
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
            spellings.iter().for_each(|spelling| assert_eq!(host_of(spelling), host, "{spelling}"));
        }
    });
}
