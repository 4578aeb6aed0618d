# Users build the plug-in with scripts/build-video-plugin. This one is for the tests.
find_path(AVCODEC_INCLUDE_DIR libavcodec/avcodec.h HINTS $ENV{BEVSERVE_FFMPEG}/include)
find_library(AVCODEC_LIBRARY avcodec HINTS $ENV{BEVSERVE_FFMPEG}/lib)
find_library(AVUTIL_LIBRARY avutil HINTS $ENV{BEVSERVE_FFMPEG}/lib)
if(BEVSERVE_BUILD_TESTS AND AVCODEC_INCLUDE_DIR AND AVCODEC_LIBRARY)
  add_library(bevserve_video MODULE plugin.cc)
  target_include_directories(bevserve_video SYSTEM PRIVATE ${AVCODEC_INCLUDE_DIR})
  target_link_libraries(bevserve_video PRIVATE ${AVCODEC_LIBRARY} ${AVUTIL_LIBRARY})
  set_target_properties(bevserve_video PROPERTIES
      CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

install(PROGRAMS ${PROJECT_SOURCE_DIR}/scripts/build-video-plugin DESTINATION scripts COMPONENT runtime)
install(FILES api.h plugin.cc DESTINATION server/video/libavcodec COMPONENT runtime)
