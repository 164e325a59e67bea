//! The nested cargo, which builds the libraries that kernels use.

pub mod dependencies;
mod features;
mod manifest;
pub mod outer;
pub mod patches;

use cargo_metadata::PackageId;

/// The name in a package's id. The id ends in `#name@version`, or in `/name#version` if the folder has the same name.
pub fn package_name(id: &PackageId) -> &str {
    let (url, fragment) = id.repr.rsplit_once('#').unwrap_or_default();
    let of_folder = || url.split('?').next()?.rsplit('/').next();
    fragment.split_once('@').map(|(name, _)| name).or_else(of_folder).unwrap_or_default()
}
