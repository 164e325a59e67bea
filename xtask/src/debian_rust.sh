#!/usr/bin/env bash
# Unpacks the Rust of Debian's backports, with its own C library, into the folder $1. It installs nothing.
set -euo pipefail
suite=trixie
rm -rf "$1"
mkdir -p "$1"/apt/{lists/partial,cache/archives/partial,none}
dir=$(realpath "$1")
apt=$dir/apt

mirror=$(apt-get --print-uris update | sed -n "s|^'\(.*/debian\)/dists/.*|\1|p" | sed -n 1p)
[[ $mirror ]] || { echo "apt has no mirror of Debian" >&2; exit 1; }
for name in $suite $suite-backports; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $name main"
done > "$apt/sources.list"
: > "$apt/status"
options=(-qq -o "Dir::Etc::sourcelist=$apt/sources.list" -o "Dir::Etc::sourceparts=$apt/none" -o "Dir::Cache=$apt/cache"
    -o "Dir::State::lists=$apt/lists" -o "Dir::State::status=$apt/status" -o "APT::Sandbox::User=$(id -un)")
apt-get "${options[@]}" update
apt-get "${options[@]}" -t $suite-backports --download-only --no-install-recommends install rustc cargo rust-src patchelf
for package in "$apt"/cache/archives/*.deb; do
    # The C toolchain is left out, as the system's own compiler does the linking.
    [[ ${package##*/} =~ ^(gcc|cpp|binutils|libc6-dev|libc-dev|libgcc-.*-dev|linux-libc-dev) ]] || dpkg -x "$package" "$dir"
done
rm -rf "$apt"

libraries=$dir/usr/lib/$(uname -m)-linux-gnu
loader=$(echo "$libraries"/ld-linux-*)
patchelf=("$loader" --library-path "$libraries" "$dir/usr/bin/patchelf")
# A library with its own rpath does not inherit the program's.
find "$dir/usr/lib" -type f \( -name 'libLLVM.so*' -o -name 'librustc_driver*.so' \) -exec "${patchelf[@]}" --remove-rpath {} \;
mkdir "$dir/bin"
for program in cargo rustdoc rustc; do
    "${patchelf[@]}" --set-interpreter "$loader" --force-rpath --set-rpath "$dir/usr/lib:$libraries" "$dir/usr/bin/$program"
    ln -s "../usr/bin/$program" "$dir/bin/$program"
done
