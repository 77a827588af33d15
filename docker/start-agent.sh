# The agent's entry point. It takes the new session, and runs the command as the project's owner with no privileges.
set -eu

# A mount's device, and its path on that device.
source_of() { findmnt --noheadings --raw --output MAJ:MIN,FSROOT --mountpoint "$1"; }
project=$(source_of /workspace)
here=$(dirname "$(source_of /start-agent.sh)")
for guarded in "$here" "$here/policy" "${here%/*}/policies" "${here%/*}/certs"; do
    case $guarded/ in "${project%/}"/*)
        echo "egressguard: PROJECT holds the proxy's own files, which the agent could then change; choose another folder" >&2
        exit 2
    esac
done

# The command can't read this file. If it could, a stopped agent would take the next one's session.
variables=$(setpriv --reuid 10001 --regid 10001 --clear-groups cat /trust/env.sh)
eval "$variables"

user=$(stat --format %u /workspace)
group=$(stat --format %g /workspace)
export HOME=/home/agent
mkdir -p "$HOME"
chmod 777 "$HOME"
getent passwd "$user" >/dev/null || echo "agent:x:$user:$group::$HOME:/bin/sh" >> /etc/passwd
exec setpriv --reuid "$user" --regid "$group" --clear-groups --bounding-set -all --inh-caps -all env --chdir /workspace "$@"
