# The pinned environment. ./run and ./check build it in .venv/, and `snakemake --sdm conda` uses it for every rule.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - numpy=2.5
  - numba=0.68
  - pytorch-cpu=2.10
  - torchvision=0.25=cpu*
  - py-opencv=4.13=headless*
  - h5py=3.16
  - pytables=3.11
  - pandas=3.0
  - pyarrow=24
  - scipy=1.18
  - matplotlib-base=3.11
  - pillow=12
  - scikit-image=0.26
  # FFCV ships as source, and needs these three and OpenCV 4 to compile.
  - libjpeg-turbo=3
  - pkg-config
  - cxx-compiler
  - pip:
      - ffcv==1.0.2
      - snakemake==9.27.2
      - snakemake-executor-plugin-slurm==2.8.0
      - simplejpeg==1.9.0
      - lmdb==3.0.0
      - webdataset==1.0.2
      - hdf5plugin==7.1.0
      - pydantic==2.14.4
      - psutil==7.2.2
      - threadpoolctl==3.8.0
      - jinja2==3.1.6
      - tqdm==4.70.2
      - pygments==2.21.1
      - pyyaml==6.0.5
