cmake_minimum_required(VERSION 3.26)
project(longpole LANGUAGES C)

option(LONGPOLE_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_INSTALL_RPATH "$ORIGIN")
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes $<$<BOOL:${LONGPOLE_WERROR}>:-Werror>)
include_directories(native)

find_package(Threads REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)

# Loops for analysis, called through ctypes.
file(GLOB loop_sources CONFIGURE_DEPENDS native/loops/*.c)
add_library(longpole-loops SHARED ${loop_sources})

# The log writer and the probes that any program gets. It is preloaded into the target.
file(GLOB target_sources CONFIGURE_DEPENDS native/log/*.c native/probes/*.c)
add_library(longpole SHARED ${target_sources})
target_link_libraries(longpole PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# The Python probe: one binary for every CPython from 3.10 on.
file(GLOB python_sources CONFIGURE_DEPENDS native/probes/python/*.c)
python_add_library(_longpole_probe MODULE USE_SABI 3.10 WITH_SOABI ${python_sources})
target_link_libraries(_longpole_probe PRIVATE longpole ${CMAKE_DL_LIBS})

install(TARGETS longpole-loops longpole _longpole_probe LIBRARY DESTINATION longpole/native)
