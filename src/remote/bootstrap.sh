# Starts a worker from a bare shell, which reads this from its input. The client sets $identity, $hash, $size and
# $own before it, and sends nothing more until it is answered, since a shell may read ahead.
start() {
    kept="${WARPTUNE_CACHE:-${XDG_CACHE_HOME:-${HOME:-/nonexistent}/.cache}/warptune}/workers/$hash"
    spare="${TMPDIR:-/tmp}/warptune-worker-$(id -u)"
    # The temporary folder is everyone's, so only what this user made there is run.
    mkdir -p "$kept" 2>/dev/null || { mkdir -m 700 "$spare" 2>/dev/null; [ -O "$spare" ] && kept="$spare/$hash" && mkdir -p "$kept"; }
    for tune in "$kept/tune" "$own" tune; do
        [ "$("$tune" worker --identify 2>/dev/null </dev/null)" = "$identity" ] && exec "$tune" worker "$@"
    done
    # The client hangs up if it has nothing that would run here.
    echo "warptune: needs $(uname -sm)"
    draft=$(mktemp "$kept/draft.XXXXXX") || exit
    head -c "$size" >"$draft"
    chmod 755 "$draft"
    if [ "$(wc -c <"$draft")" -eq "$size" ] && [ "$("$draft" worker --identify </dev/null)" = "$identity" ]; then
        mv -f "$draft" "$kept/tune" && exec "$kept/tune" worker "$@"
    fi
    rm -f "$draft"
    echo "the copy of tune that was sent does not run there; install this release of it on the PATH" >&2
    exit 1
}
