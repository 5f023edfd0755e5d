/* A UVC webcam below its driver: preloaded, this answers the V4L2 calls that are made on /dev/zero.

   It gives red 128x96 YUYV frames at 30 fps. As in uvcvideo, a frame is stamped when its first packet comes,
   and is delivered after its last. Like a real one in dim light, it halves its rate while
   exposure_dynamic_framerate is on and exposure is automatic. Each control that is set is appended to the
   file UVC_LOG.

   The kernel loses the frame whose number is UVC_DROP. It flags the frame UVC_DAMAGE as having lost a packet,
   and delivers it. With UVC_BUS_FULL, other cameras have taken the bus's bandwidth.

   With UVC_FILM it sends MJPG instead: the frames in that file, in a loop. The file holds 32-bit numbers
   for the width and the height, and then each frame's length followed by its bytes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/videodev2.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <time.h>

enum { BUFFERS = 4, PERIOD_NS = 33333333, TRANSFER_NS = 25000000 };
static unsigned size[2] = {128, 96}, mapped;
#define WIDTH size[0]
#define HEIGHT size[1]
#define BYTES (WIDTH * HEIGHT * 2)
static char *film, *film_at, *film_end, *memory[BUFFERS];
static int dynamic_rate = 1, exposure_mode = V4L2_EXPOSURE_APERTURE_PRIORITY, exposure = 156;
static unsigned sequence, next_buffer;
static long long due_ns;

static int refuse(int code) {
    errno = code;
    return -1;
}

static int *control(unsigned id) {
    return id == V4L2_CID_EXPOSURE_AUTO_PRIORITY ? &dynamic_rate
           : id == V4L2_CID_EXPOSURE_AUTO        ? &exposure_mode
           : id == V4L2_CID_EXPOSURE_ABSOLUTE    ? &exposure
                                                 : NULL;
}

static int set_control(struct v4l2_control *wanted) {
    int *value = control(wanted->id);
    if (!value) return refuse(EINVAL);
    if (value == &exposure && exposure_mode != V4L2_EXPOSURE_MANUAL) return refuse(EACCES);
    *value = value == &exposure && wanted->value < 3 ? 3 : wanted->value; /* the kernel clamps to the range */
    wanted->value = *value;
    FILE *log = fopen(getenv("UVC_LOG"), "a");
    fprintf(log, "%x %d\n", wanted->id, *value);
    return fclose(log);
}

static void load_film(const char *path) {
    struct stat file;
    int descriptor = open(path, O_RDONLY);
    fstat(descriptor, &file);
    film = mmap(NULL, file.st_size, PROT_READ, MAP_SHARED | MAP_POPULATE, descriptor, 0);
    memcpy(size, film, sizeof size);
    film_at = film_end = film + file.st_size;
}

static unsigned next_jpeg(char *into) {
    unsigned length;
    if (film_at == film_end) film_at = film + sizeof size;
    memcpy(&length, film_at, sizeof length);
    memcpy(into, film_at + sizeof length, length);
    film_at += sizeof length + length;
    return length;
}

static unsigned next_red(char *into) {
    for (unsigned at = 0; at < BYTES; at += 4) memcpy(into + at, "\x51\x5a\x51\xf0", 4);
    return BYTES;
}

static int deliver(struct v4l2_buffer *buffer) {
    struct timespec at;
    clock_gettime(CLOCK_MONOTONIC, &at);
    if (!due_ns) due_ns = at.tv_sec * 1000000000LL + at.tv_nsec;
    int slowed = dynamic_rate && exposure_mode != V4L2_EXPOSURE_MANUAL;
    do due_ns += PERIOD_NS << slowed;
    while (++sequence == (unsigned)atoi(getenv("UVC_DROP")));
    at = (struct timespec){(due_ns + TRANSFER_NS) / 1000000000, (due_ns + TRANSFER_NS) % 1000000000};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &at, NULL);
    buffer->index = next_buffer++ % BUFFERS;
    buffer->length = BYTES;
    buffer->bytesused = (film ? next_jpeg : next_red)(memory[buffer->index]);
    buffer->sequence = sequence;
    buffer->timestamp = (struct timeval){due_ns / 1000000000, due_ns % 1000000000 / 1000};
    buffer->flags = V4L2_BUF_FLAG_TIMESTAMP_MONOTONIC | V4L2_BUF_FLAG_TSTAMP_SRC_SOE;
    if (sequence == (unsigned)atoi(getenv("UVC_DAMAGE"))) buffer->flags |= V4L2_BUF_FLAG_ERROR;
    return 0;
}

static int answer(unsigned request, void *argument) {
    if (!film && getenv("UVC_FILM")) load_film(getenv("UVC_FILM"));
    switch (request) {
    case VIDIOC_QUERYCAP:
        ((struct v4l2_capability *)argument)->capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING;
        return 0;
    case VIDIOC_G_FMT:
    case VIDIOC_S_FMT:
        ((struct v4l2_format *)argument)->fmt.pix = (struct v4l2_pix_format){
            WIDTH, HEIGHT, film ? V4L2_PIX_FMT_MJPEG : V4L2_PIX_FMT_YUYV, V4L2_FIELD_NONE, WIDTH * 2, BYTES};
        return 0;
    case VIDIOC_G_PARM:
    case VIDIOC_S_PARM:
        ((struct v4l2_streamparm *)argument)->parm.capture.timeperframe = (struct v4l2_fract){1, 30};
        return 0;
    case VIDIOC_REQBUFS: {
        struct v4l2_requestbuffers *buffers = argument;
        buffers->count = buffers->count ? BUFFERS : 0;
        return 0;
    }
    case VIDIOC_QUERYBUF:
        ((struct v4l2_buffer *)argument)->length = BYTES;
        return 0;
    case VIDIOC_STREAMON:
        return atoi(getenv("UVC_BUS_FULL")) ? refuse(ENOSPC) : 0;
    case VIDIOC_QBUF:
    case VIDIOC_STREAMOFF:
        return 0;
    case VIDIOC_DQBUF:
        return deliver(argument);
    case VIDIOC_S_CTRL:
        return set_control(argument);
    default:
        return refuse(EINVAL);
    }
}

static int is_webcam(int descriptor) {
    struct stat file;
    return !fstat(descriptor, &file) && file.st_rdev == makedev(1, 5);
}

/* Buffers are mapped in the order of their numbers. */
void *mmap(void *at, size_t length, int protection, int flags, int descriptor, off_t offset) {
    void *(*real)(void *, size_t, int, int, int, off_t) = dlsym(RTLD_NEXT, "mmap");
    if (descriptor < 0 || !is_webcam(descriptor)) return real(at, length, protection, flags, descriptor, offset);
    return memory[mapped++ % BUFFERS] = real(at, length, protection | PROT_WRITE, flags, descriptor, offset);
}
void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

int ioctl(int descriptor, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (_IOC_TYPE(request) == 'V' && is_webcam(descriptor)) return answer(request, argument);
    int (*real)(int, unsigned long, ...) = dlsym(RTLD_NEXT, "ioctl");
    return real(descriptor, request, argument);
}
