//! The least supported cluster version.

/// CCE's least patch and revision for each minor version. Every later minor version qualifies.
const CCE: [(u32, (u32, u32)); 7] =
    [(30, (14, 100)), (31, (14, 60)), (32, (13, 30)), (33, (12, 10)), (34, (8, 10)), (35, (5, 10)), (36, (2, 0))];

#[derive(Debug, PartialEq)]
pub enum Support {
    Supported,
    /// With the least version that would do.
    TooOld(String),
    /// The version cannot be compared, which blocks nothing.
    Unknown,
}

pub fn support(git_version: &str) -> Support {
    let Some((major, minor, patch, revision)) = parse(git_version) else { return Support::Unknown };
    if (major, minor) < (1, 30) {
        return Support::TooOld(if revision.is_some() { "v1.30.14-r100" } else { "v1.30" }.into());
    }
    match (CCE.iter().find(|(of, _)| (major, minor) == (1, *of)), revision) {
        (Some((_, least)), Some(revision)) if (patch, revision) < *least => {
            Support::TooOld(format!("v1.{minor}.{}-r{}", least.0, least.1))
        }
        _ => Support::Supported,
    }
}

/// Reads `vX.Y.Z` and CCE's `-rN` as numbers, since semver would put r100 below r60.
pub fn parse(text: &str) -> Option<(u32, u32, u32, Option<u32>)> {
    let mut parts = text.trim().trim_start_matches('v').split(['-', '+']);
    let mut numbers = parts.next()?.split('.').map(|number| number.parse().ok());
    let revision = parts.next().and_then(|part| part.strip_prefix('r')?.parse().ok());
    Some((numbers.next()??, numbers.next()??, numbers.next()??, revision))
}
