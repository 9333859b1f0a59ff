#!/usr/bin/env bash
# Makes, once, the image and the chart of the release that the upgrade test starts from. They go to $WEIR_TEST_RELEASE.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../../scripts/common.sh"

readonly FOLDER=$WEIR_TEST_RELEASE COMMIT=${WEIR_TEST_RELEASE##*/}
readonly SOURCE=$FOLDER/source PROGRAMS=(weir-operator weir-sidecar weir-gateway)

extract() {
  git -C "$ROOT" cat-file -e "$COMMIT^{commit}" 2>/dev/null ||
    die "the history lacks commit $COMMIT. In a shallow clone, run: git fetch --unshallow"
  rm -rf "$SOURCE"
  mkdir -p "$SOURCE"
  git -C "$ROOT" archive "$COMMIT" | tar -C "$SOURCE" -x
}

# It shares the checkouts' dependencies, and neither takes their Weir nor leaves its own: see scripts/build.sh.
compile() (
  local checkout
  cd "$SOURCE"
  checkout=$(cat "$LAST_BUILT_CHECKOUT" 2>/dev/null || true)
  # If this is cut short, the next checkout to build cleans up.
  rm -f "$LAST_BUILT_CHECKOUT"
  cargo clean --quiet --release --workspace
  cargo build "${CARGO_OPTIONS[@]}" "${PROGRAMS[@]/#/--bin=}"
  install -D -t "$FOLDER/programs.partial" "${PROGRAMS[@]/#/target/release/}"
  mv "$FOLDER/programs.partial" "$FOLDER/programs"
  cargo clean --quiet --release --workspace
  echo "$checkout" >"$LAST_BUILT_CHECKOUT"
)

pack() {
  local files=$SOURCE/image
  rm -rf "$FOLDER/chart"
  cp -R "$SOURCE/charts/weir" "$FOLDER/chart"
  "$SOURCE/images/assemble.sh" "$files" "${PROGRAMS[@]/#/$FOLDER/programs/}"
  "$SOURCE/images/archive.sh" "localhost/weir:$COMMIT" "$files" weir-operator >"$FOLDER/weir.tar.partial"
  mv "$FOLDER/weir.tar.partial" "$FOLDER/weir.tar"
}

[[ ! -f $FOLDER/weir.tar || ! -d $FOLDER/chart ]] || exit 0
extract
[[ -d $FOLDER/programs ]] || compile
pack
rm -r "$SOURCE"
