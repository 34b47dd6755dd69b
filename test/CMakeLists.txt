find_program(FUSER_PTXAS ptxas HINTS ${FUSER_CUDA_HINTS} PATH_SUFFIXES bin)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
add_subdirectory(Simulator)
