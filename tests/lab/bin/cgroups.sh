# shellcheck shell=bash
# Functions for cgroup v1, in which each controller has a hierarchy of its own.

# Prints the folder of this process's cgroup in each hierarchy.
own_cgroups() {
    local controllers path mount
    while IFS=: read -r _ controllers path; do
        controllers=${controllers#name=}
        mount=/sys/fs/cgroup/${controllers:-unified}
        [[ ! -d $mount ]] || echo "$mount${path%/}"
    done </proc/self/cgroup
}

# Moves this process into a child, with this name, of each cgroup that it is in.
descend_into_cgroup() {
    local parents parent file
    mapfile -t parents < <(own_cgroups)
    for parent in "${parents[@]}"; do
        mkdir -p "$parent/$1"
        # A new cpuset has no processors and no memory.
        for file in cpuset.cpus cpuset.mems; do
            [[ ! -f $parent/$file ]] || cat "$parent/$file" >"$parent/$1/$file"
        done
        echo "$BASHPID" >"$parent/$1/cgroup.procs"
    done
}

# Removes the children with this name. It fails while any process is left in them.
remove_cgroup() {
    local parent status=0
    for parent in $(own_cgroups); do
        [[ ! -d $parent/$1 ]] || find "$parent/$1" -depth -type d -delete || status=1
    done
    return "$status"
}
