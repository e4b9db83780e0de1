# Builds .venv/ for ./run and ./check, which set $root and call set_up. It leaves the environment first on the PATH.
#
# FEEDBENCH_SETUP=conda|pip  chooses the route. Default: conda if micromamba, mamba or conda is found.
# FEEDBENCH_CUDA=1|0         asks for or against a CUDA build of torch. Default: 1 where there is an NVIDIA driver.
# FEEDBENCH_EXTRAS=A,B       adds any of dali, lance, litdata and s3. They stay, also when the environment is built again.

venv="$root/.venv"
log="$root/.venv.log"

say() { echo "feedbench: $*" >&2; }

logged() {
    "$@" >>"$log" 2>&1 && return
    tail -n 25 "$log" >&2
    say "error: the set-up failed; the whole output is in $log."
    exit 1
}

pip_install() { "$venv/bin/python" -m pip install --disable-pip-version-check "$@"; }

build_with_conda() {
    local file="$root/.venv.yaml"
    cp "$root/envs/feedbench.yaml" "$file"
    if [[ $cuda == 1 ]]; then
        sed -e 's/pytorch-cpu=/pytorch-gpu=/' -e 's/=cpu\*/=cuda*/' "$root/envs/feedbench.yaml" >"$file"
        # A login node has no driver, so the solver must be told of one.
        nvidia-smi >/dev/null 2>&1 || export CONDA_OVERRIDE_CUDA="${CONDA_OVERRIDE_CUDA:-12.9}"
    fi
    logged "$conda" env create --yes --quiet --prefix "$venv" --file "$file"
    rm "$file"
}

build_with_pip() {
    local python
    for python in python3.12 python3.13 python3.11 python3 ""; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    [[ -n $python ]] || { say "error: install Python 3.11 or later, or micromamba."; exit 1; }
    logged "$python" -m venv "$venv"
    logged pip_install --requirement "$root/envs/requirements.txt"
}

# On the pip route FFCV is built as soon as its libraries are there, which may be on a later run.
add_ffcv() {
    [[ ! -e $venv/ffcv.built ]] && pkg-config --exists opencv4 libturbojpeg 2>/dev/null && command -v c++ >/dev/null || return 0
    say "building FFCV"
    # Without --no-deps it would bring a second OpenCV, one that needs a display.
    if pip_install --no-deps --requirement "$root/envs/ffcv.txt" >>"$log" 2>&1; then
        touch "$venv/ffcv.built"
    else
        say "FFCV did not build; see $log."
    fi
}

# The names lie beside the environment, so that they outlast it.
add_extras() {
    local name names="$root/.venv.extras"
    for name in ${FEEDBENCH_EXTRAS:+${FEEDBENCH_EXTRAS//,/ }} $(cat "$names" 2>/dev/null); do
        [[ $name =~ ^(dali|lance|litdata|s3)$ ]] || { say "error: FEEDBENCH_EXTRAS names $name; expected dali, lance, litdata or s3."; exit 1; }
        cmp -s "$root/envs/$name.txt" "$venv/$name.txt" && continue
        say "installing $name"
        logged "$venv/bin/python" -m feedbench install "$name"
        cp "$root/envs/$name.txt" "$venv/$name.txt"
        grep -qsx "$name" "$names" || echo "$name" >>"$names"
    done
}

build() {
    if [[ $(cat "$venv/built" 2>/dev/null) != "$wanted" ]]; then
        if [[ -e $venv && ! -e $venv/built ]]; then
            say "error: $venv was not made by this script; move it away."
            exit 1
        fi
        say "building the environment in .venv/ with ${conda:-pip}; this takes a few minutes, once."
        rm -rf "$venv" "$log"
        # Whatever a failed or killed build leaves is ours to remove next time.
        touch "$root/.venv.building"
        if [[ -n $conda ]]; then build_with_conda; else build_with_pip; fi
        logged pip_install --no-deps --editable "$root"
        echo "$wanted" >"$venv/built"
        rm "$root/.venv.building"
    fi
    [[ -n $conda ]] || add_ffcv
    add_extras
    # This does nothing unless the kernel's source has changed, or a compiler has come. Conda's is in the environment.
    PATH="$venv/bin:$PATH" "$venv/bin/python" -I -S "$root/src/feedbench/loading/pixels/kernel/build.py" || true
    # Container images often forbid writing bytecode at import, and then each job would compile the package again.
    [[ -z ${PYTHONDONTWRITEBYTECODE:-} ]] || "$venv/bin/python" -m compileall -q "$root/src" >/dev/null || true
    if [[ ${1:-} == tools ]] && ! cmp -s "$root/envs/tools.txt" "$venv/tools.txt"; then
        say "installing the tools for the checks"
        logged pip_install --requirement "$root/envs/tools.txt"
        cp "$root/envs/tools.txt" "$venv/tools.txt"
    fi
}

set_up() {
    local built_route="" built_cuda=""
    # A choice made once holds until it is made again, also where a driver or a conda comes and goes.
    [[ -e $venv/built ]] && read -r built_route built_cuda _ <"$venv/built"
    local route=${FEEDBENCH_SETUP:-$built_route} cuda=${FEEDBENCH_CUDA:-$built_cuda} conda="" wanted
    if [[ $route != pip ]]; then
        conda=$(type -P micromamba mamba conda | head -n 1 || true)
        conda=${conda:-${MAMBA_EXE:-${CONDA_EXE:-}}}
    fi
    route=${route:-$([[ -n $conda ]] && echo conda || echo pip)}
    [[ $route == conda || $route == pip ]] || { say "error: FEEDBENCH_SETUP must be conda or pip."; exit 1; }
    if [[ -z $cuda ]]; then
        cuda=$([[ $route == conda ]] && nvidia-smi >/dev/null 2>&1 && echo 1 || echo 0)
    fi
    wanted="$route $cuda $({ echo "$root"; cat "$root"/envs/{feedbench.yaml,requirements.txt} "$root/pyproject.toml"; } | cksum)"
    if [[ $route == conda && -z $conda ]]; then
        [[ $(cat "$venv/built" 2>/dev/null) == "$wanted" ]] || { say "error: no micromamba, mamba or conda on the PATH."; exit 1; }
        conda=built
    fi
    (
        if command -v flock >/dev/null; then flock 9 || true; fi
        [[ ! -e $root/.venv.building ]] || rm -rf "$venv"
        build "$@"
    ) 9>"$root/.venv.lock"
    export PATH="$venv/bin:$PATH"
}
