#include <pmix.h>

/* bindgen cannot evaluate the header's own definition. */
static const pmix_rank_t PMIX_WHOLE_JOB = PMIX_RANK_WILDCARD;
